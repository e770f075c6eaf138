package cgroupslib

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
)

// On v1 a rate limit binds only the cgroup that has it. So each descendant is given the
// lower of its own rate and its parent's.
//
// A cgroup whose rates are to be passed down has the attribute cgfs.AttrIOMax. After a
// first line of ratesHeader, that lists the cgroup's own rates wherever its parent's are
// lower, as io.max would.

const ratesHeader = "own"

// writeRatesV1 sets the rates of a group, and passes them down.
func writeRatesV1(c *change, h *cgfs.Handle, disks []IOMax) error {
	if err := updateRatesV1(c, h, disks); err != nil || c.parent != nil {
		return err
	}
	return eachOwnDescendant(h, func(h *cgfs.Handle) error { return updateRatesV1(c, h, nil) })
}

// updateRatesV1 applies the changes to one cgroup's own rates, and caps them with its parent's.
func updateRatesV1(c *change, h *cgfs.Handle, changes []IOMax) error {
	above := diskRates{}
	err := inParent(h.Node, func(parent *cgfs.Handle) error {
		if passes, err := hasMark(parent, cgfs.AttrIOMax); !passes {
			return err
		}
		r := reader{h: parent}
		above = r.ioMax()
		return r.err
	})
	if err != nil {
		return err
	}
	kept, err := h.OptionalAttr(cgfs.AttrIOMax)
	r := reader{h: h, err: err}
	current, own := r.ioMax(), diskRates{}
	for device, m := range current {
		own[device] = new(*m)
	}
	if r.parseIOMax(kept, own); r.err != nil {
		return r.err
	}
	for _, m := range changes {
		for i, rate := range m.rates() {
			mine := own.of(m.Device).rates()[i]
			*mine = cmp.Or(*rate, *mine)
		}
	}
	capped, attr := capRates(own, above)
	if err := c.putAttr(h, cgfs.AttrIOMax, attr); err != nil {
		return err
	}
	for _, m := range capped {
		err := writeRates(c, h, current.of(m.Device), m)
		asked := slices.ContainsFunc(changes, func(change IOMax) bool { return change.Device == m.Device })
		if err != nil && (asked || !errors.Is(err, syscall.ENODEV)) { // another disk may have been unplugged
			return err
		}
	}
	return nil
}

// capRates returns the lower of each two rates, and the attribute that goes with them.
func capRates(own, above diskRates) (capped []IOMax, attr string) {
	for device := range above {
		own.of(device)
	}
	limited := false
	for _, device := range slices.Sorted(maps.Keys(own)) {
		m, words := *own[device], ""
		for i, rate := range m.rates() {
			if most := *above.of(device).rates()[i]; most.finite() && (!rate.finite() || most.n < rate.n) {
				words += " " + ioRates[i].v2Key + "=" + rate.String()
				*rate = most
			}
			limited = limited || rate.finite()
		}
		if capped = append(capped, m); words != "" {
			attr += "\n" + device + words
		}
	}
	if !limited {
		return capped, ""
	}
	return capped, ratesHeader + attr
}
