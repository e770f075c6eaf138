package cpuset

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

const (
	// mirrorRecheck bounds the delay for changes that nothing announces, such as
	// CPU hotplug, and for all changes when no inotify watch can be had.
	mirrorRecheck = time.Second
	// Hotplug reaches cgroups one by one, so a copy can fail for a moment.
	mirrorRetry    = 50 * time.Millisecond
	mirrorAttempts = 5
)

// Mirror keeps the CPUs of one group equal to the effective CPUs of another. It
// is for a container whose runtime makes its own cgroup: from is the group that
// the task was given, and to is the container's, which may be borrowed.
//
// The first copy is made before Mirror returns. Later ones follow within moments
// a write to either cpuset or to one above from, and within a second CPU hotplug.
// It writes only on a difference, leaves memory nodes alone, and outlasts a shortage
// of descriptors. Exclusive CPUs cannot be mirrored, since no other cgroup has them.
//
// When the mirror has ended, done yields one value and is closed: nil if either
// group was removed, ctx's error, or the failure of a copy. Nobody has to read it.
//
// Errors match cgroupslib.ErrUnavailable if a group has no cpuset or the caller
// may not write it, and [ErrNotAllowed] if the parent of to lacks one of the CPUs.
// On v1 the kernel refuses to take from a cpuset the CPUs that its children have.
func Mirror(ctx context.Context, from, to *cgroupslib.Group) (done <-chan error, err error) {
	m := &mirror{from: (*cgfs.Group)(from), to: (*cgfs.Group)(to), wake: sys.NewWaker()}
	if err := errs.Join(errs.CheckContext(ctx), m.check()); err != nil {
		return nil, m.wrap(err)
	}
	m.watch()
	if err := m.copy(); err != nil {
		m.stop()
		return nil, m.wrap(err)
	}
	result := make(chan error, 1)
	go func() {
		err := m.follow(ctx)
		m.stop()
		result <- m.wrap(ignore(err, cgfs.ErrGone))
		close(result)
	}()
	return result, nil
}

type mirror struct {
	from, to       *cgfs.Group
	source, target cgfs.Node // their cpusets
	wake           sys.Waker
	stops          []func()
}

func (m *mirror) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cpuset: mirror cgroup %s to %s: %w", m.from, m.to, err)
}

func (m *mirror) check() error {
	source, err := openCpuset(m.from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := openCpuset(m.to)
	if err != nil {
		return err
	}
	defer target.Close()
	m.source, m.target = source.Node, target.Node

	if target.Path == "/" {
		return cgfs.Unavailablef("the root cpuset cannot be changed: %w", cgfs.ErrProtected)
	}
	if err := canWrite(target, cpusFile); err != nil {
		return err
	}
	switch {
	case target.Shared:
		return errs.Invalidf("%s is shared with other tasks", target.Dir())
	case source.ID.Dev == target.ID.Dev && strings.HasPrefix(source.Dir()+"/", target.Dir()+"/"):
		return errs.Invalidf("%s is, or is above, the cpuset to be copied", target.Dir())
	}
	return nil
}

// watch subscribes to what it can. The periodic check covers the rest.
func (m *mirror) watch() {
	on := func(n cgfs.Node, file string) {
		if stop, err := n.OnChange(file, m.wake.Wake); err == nil {
			m.stops = append(m.stops, stop)
		}
	}
	on(m.target, cpusFile)
	// On v2 a write to any ancestor can change the effective CPUs.
	for n, err := m.source, error(nil); err == nil && n.Path != "/"; n, err = n.Parent() {
		if on(n, cpusFile); !n.V2() {
			break
		}
	}
	if primary, err := m.from.Primary(); err == nil && m.source.Shared {
		on(primary, "") // a shared cpuset outlives the group
	}
}

func (m *mirror) stop() {
	for _, stop := range m.stops {
		stop()
	}
}

func (m *mirror) follow(ctx context.Context) error {
	timer := time.NewTimer(mirrorRecheck)
	defer timer.Stop()
	for failures := 0; ; {
		select {
		case <-m.wake:
		case <-timer.C:
		case <-ctx.Done():
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		err := m.copy()
		if err == nil {
			failures = 0
			timer.Reset(mirrorRecheck)
			continue
		}
		if !isShortage(err) {
			failures++
		}
		if failures == mirrorAttempts || errors.Is(err, cgfs.ErrGone) {
			return err
		}
		timer.Reset(mirrorRetry)
	}
}

func (m *mirror) copy() error {
	want, err := groupCPUs(m.from)
	if err != nil {
		return err
	}
	return m.target.Do(func(h *cgfs.Handle) error {
		// v2 would take the write, and quietly give the container other CPUs.
		above, err := effectiveAbove(h.Node)
		if err != nil {
			return err
		}
		if outside := want.Difference(above); !outside.IsEmpty() {
			return fmt.Errorf("%w: %s (the parent of %s has %s)", ErrNotAllowed, outside, h.Dir(), above)
		}
		return update(h, cpusFile, want)
	})
}
