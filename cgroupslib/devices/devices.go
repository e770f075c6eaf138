package devices

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
)

// Allow lets the group's tasks use the devices that the rules name, and no
// others. Rules add up, in any order; there may be up to 512, and none denies
// every device. The list lasts as long as the cgroup.
//
// A later call, from any process, replaces the list while tasks run. At no moment
// can they use a device that neither list has, or not use one that both have.
//
// Cgroup v1 has limits of its own. There a group's first list must be set before
// it has children, and denies everything for a moment. Existing children lose
// what a later list takes away, but do not gain what it adds. A rule that the
// parent lacks is an error; then the earlier list stays or, if there was none,
// every device is denied.
//
// The error matches [cgroupslib.ErrUnavailable] if the host or the caller cannot
// restrict devices, and [cgroupslib.ErrProtected] if the group is the root or
// holds the caller or PID 1.
func Allow(ctx context.Context, g *cgroupslib.Group, rules []Rule) error {
	cg := (*cgfs.Group)(g)
	return cg.Wrap("restrict devices of", allow(ctx, cg, rules))
}

func allow(ctx context.Context, g *cgfs.Group, rules []Rule) error {
	want, err := merge(rules)
	if err = cgfs.Join(supported(), err, cgfs.CheckContext(ctx)); err != nil {
		return err
	}
	if g.Fake() {
		return cgfs.Unavailablef("a fake cgroup has no devices")
	}
	h, err := g.Open(cgfs.Devices)
	if err != nil {
		return err
	}
	defer h.Close()
	if err := guard(g.Host(), h); err != nil {
		return err
	}
	if err := h.Lock(ctx); err != nil {
		return err
	}
	if h.V2() {
		err = allowV2(h, want)
	} else {
		err = allowV1(h, want)
	}
	if cgfs.Denied(err) {
		return cgfs.Mark(fmt.Errorf("%w (it takes CAP_SYS_ADMIN, and on v1 a parent that has the device)", err), cgfs.ErrUnavailable)
	}
	return err
}

// guard looks at the devices cgroup itself, which on v1 may hold more than the
// group's members.
func guard(host *cgfs.Host, h *cgfs.Handle) error {
	if h.Shared {
		return cgfs.Unavailablef("%s is shared with other tasks", h.Dir())
	}
	if h.Path == "/" {
		return fmt.Errorf("%w: %s is the root", cgfs.ErrProtected, h.Dir())
	}
	pids, err := cgfs.NewGroup(host, h.Node).Procs()
	if slices.Contains(pids, os.Getpid()) || slices.Contains(pids, 1) {
		return fmt.Errorf("%w: %s holds the caller or PID 1", cgfs.ErrProtected, h.Dir())
	}
	return err
}
