package cgroupslib

import (
	"errors"

	"github.com/corral/corral/internal/cgfs"
)

// ancestors returns the cgroups above n as far as the mount shows them, nearest
// first. Own are those up to and including the parent that Claim made, which may
// be changed for n's sake. A borrowed cgroup, and a claimed one, have none.
func ancestors(n cgfs.Node) (own, foreign []cgfs.Node, err error) {
	var all []cgfs.Node
	count := 0
	for searching := n.Owned; ; {
		if searching {
			claimed, err := isClaimed(n)
			if err != nil {
				return nil, nil, err
			}
			if claimed {
				count, searching = len(all), false
			}
		}
		if n.Path == "/" {
			return all[:count:count], all[count:], nil
		}
		if n, err = n.Parent(); err != nil {
			return nil, nil, err
		}
		all = append(all, n)
	}
}

func isClaimed(n cgfs.Node) (claimed bool, err error) {
	err = n.Do(func(h *cgfs.Handle) error {
		mark, err := h.Attr(cgfs.AttrClaimed)
		claimed = mark != ""
		return err
	})
	if errors.Is(err, errors.ErrUnsupported) { // no attributes, so Claim could set none
		return false, nil
	}
	return claimed, err
}
