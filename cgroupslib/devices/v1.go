package devices

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
)

const (
	allowFile    = "devices.allow"
	denyFile     = "devices.deny"
	unrestricted = "a *:* rwm"
)

func allowV1(h *cgfs.Handle, want list) error {
	old, err := readV1(h)
	if err != nil {
		return err
	}
	if err = write(h, changes(old, want)); err == nil {
		return nil
	}
	now, undo := readV1(h)
	if undo == nil {
		undo = write(h, changes(now, old))
	}
	return cgfs.Join(err, undo)
}

// readV1 returns the group's list, first giving it an empty one if it has none.
func readV1(h *cgfs.Handle) (list, error) {
	text, err := h.Read("devices.list")
	if err != nil {
		return nil, err
	}
	if text != unrestricted {
		return parseList(text)
	}
	err = h.Write(denyFile, "a")
	if errors.Is(err, syscall.EINVAL) {
		err = fmt.Errorf("on cgroup v1 the first list must be set before the group has children: %w", err)
	}
	return list{}, err
}

// A change is one write to devices.allow or devices.deny.
type change struct {
	file string
	rule Rule
}

// changes returns the writes from one list to another. New entries come first and
// old ones go last, so that a device in both lists is always covered. An entry
// that stays shrinks before it grows, so that it never allows more than in either.
func changes(old, want list) []change {
	var first, middle, last []change
	for _, s := range want.spans() {
		if old[s] == 0 {
			first = append(first, change{allowFile, s.with(want[s])})
			continue
		}
		if lost := old[s] &^ want[s]; lost != 0 {
			middle = append(middle, change{denyFile, s.with(lost)})
		}
		if gained := want[s] &^ old[s]; gained != 0 {
			middle = append(middle, change{allowFile, s.with(gained)})
		}
	}
	for _, s := range old.spans() {
		if want[s] == 0 {
			last = append(last, change{denyFile, s.with(old[s])})
		}
	}
	return append(append(first, middle...), last...)
}

func write(h *cgfs.Handle, changes []change) error {
	for _, c := range changes {
		if err := h.Write(c.file, c.rule.String()); err != nil {
			return err
		}
	}
	return nil
}
