package devices

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Allow lets the group's tasks use the devices that the rules name, and no
// others. Rules add up, in any order; there may be up to 512. An empty list
// denies every device. The list lasts as long as the cgroup.
//
// A later call, from any process, replaces the list while tasks run. At no moment
// can they use a device that neither list has, or not use one that both have.
//
// Cgroup v1 has limits of its own. Existing children lose what a later list takes
// away, but do not gain what it adds. A rule that the parent lacks changes nothing,
// and the error matches fs.ErrPermission. A group's first list must be set before
// it has children, and is best set before it has tasks: the kernel denies
// everything for a moment, so Allow freezes them for that long. They do see the
// gap if they cannot be frozen within a second, and if the caller dies in it they
// need [cgroupslib.Group.Thaw]. A Freeze by someone else in that moment is undone.
//
// On v2 before Linux 5.11, each list takes a page or more of the user's RLIMIT_MEMLOCK,
// whose default is enough for about 16. Raise it, as with systemd's LimitMEMLOCK=.
//
// Calls on one group take turns. But a task can hold the lock that they use, so
// none waits for more than a second.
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
	if err = errs.Join(supported(), err, errs.CheckContext(ctx)); err != nil {
		return err
	}
	h, err := g.Open(cgfs.Devices)
	if err != nil {
		return err
	}
	defer h.Close()
	if err := guard(g.Host(), h); err != nil {
		return err
	}
	hold, err := g.Hold(ctx, maxWait)
	if err != nil {
		return err
	}
	defer hold.Release()
	if err := ctx.Err(); err != nil {
		return err
	}
	if h.V2() {
		return unprivileged(allowV2(h, want))
	}
	return allowV1(ctx, g, h, want)
}

// maxWait bounds the waits that a task could make endless, to keep a device.
const maxWait = time.Second

// unprivileged explains err if it is a refusal.
func unprivileged(err error) error {
	if cgfs.Denied(err) {
		return errs.Mark(fmt.Errorf("%w (it takes CAP_SYS_ADMIN, and on v2 no exclusive filter on or above the group)", err), cgfs.ErrUnavailable)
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
