package cgfs

import (
	"errors"
	"io/fs"
	"strconv"
)

// On v2, memory.min and memory.low protect a cgroup only as far as every ancestor has
// as much. So this module's own ancestors carry the sum of their children's. It must be
// the sum and not "max": with memory_recursiveprot, the kernel shares out any excess
// among children that asked for none.
//
// An ancestor that was raised keeps its own value in an attribute named after the file.

// The files that protect memory from reclaim.
const (
	MemoryMin = "memory.min"
	MemoryLow = "memory.low"
)

// noLimit is where an amount of memory is as good as "max".
const noLimit = 1 << 62

func protectionAmount(text string) uint64 {
	if n, ok := ParseUint([]byte(text)); ok {
		return min(n, noLimit)
	}
	return noLimit
}

// CoverChildren sets one of the protection files to the sum of the children's, or to
// the cgroup's own value if that is more.
//
// It takes no lock. Every caller reads the files again after its write and corrects it, so
// whoever writes last leaves the right value.
func (h *Handle) CoverChildren(file string) error {
	for {
		// The attribute is set before the file is raised, so it is read after it.
		current, err := h.Read(file)
		if err != nil {
			return err
		}
		own, err := h.OptionalAttr(file)
		if err != nil {
			return err
		}
		sum, err := h.sumOfChildren(file)
		if err != nil {
			return err
		}
		raised := own != ""
		if !raised {
			own = current
		}
		want := max(sum, protectionAmount(own))
		if want == protectionAmount(current) {
			return nil
		}
		if !raised {
			if err := h.SetOptionalAttr(file, own); err != nil {
				return err
			}
		}
		text := "max"
		if want < noLimit {
			text = strconv.FormatUint(want, 10)
		}
		if err := h.Write(file, text); err != nil {
			return err
		}
		// A 32-bit kernel can count less than was written.
		if stored, err := h.Read(file); err != nil || stored == "max" && text != "max" {
			return err
		}
	}
}

func (h *Handle) sumOfChildren(file string) (sum uint64, err error) {
	err = h.EachChild(func(child *Handle) error {
		text, err := child.Read(file)
		if err == nil {
			sum = min(sum+protectionAmount(text), noLimit)
		} else if errors.Is(err, fs.ErrNotExist) { // it has no memory controller
			return nil
		}
		return err
	})
	return sum, err
}

// releaseProtection lowers the ancestors that were raised for n, which has been
// removed. After a failure they stay too high until the next change beneath them.
func (n Node) releaseProtection() {
	for lowered := n.V2() && n.Hierarchy.Controllers&Memory != 0; lowered; {
		var err error
		if n, err = n.Parent(); err != nil {
			return
		}
		lowered = false
		_ = n.Do(func(h *Handle) error {
			for _, file := range [...]string{MemoryMin, MemoryLow} {
				if own, _ := h.Attr(file); own == "" {
					continue
				} else if current, _ := h.Read(file); current != own {
					lowered = h.CoverChildren(file) == nil || lowered
				}
			}
			return nil
		})
	}
}
