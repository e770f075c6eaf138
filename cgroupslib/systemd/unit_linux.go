package systemd

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strconv"
	"strings"
	"syscall"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// These outlive the process, so they are stored formats.
const (
	// description tells our units from anyone else's.
	description = "Tasks delegated through corral"
	// holderLeaf is the sleeping process's cgroup. No parent can have its name.
	holderLeaf = "@holder"
)

func supported(host *cgroupslib.Host) error {
	if host == nil {
		return errs.Invalidf("the Host is nil")
	}
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return fmt.Errorf("%w: this machine was not booted with systemd", ErrNoManager)
	}
	// On v1 systemd tracks processes in a hierarchy that tasks do not join, so it
	// would still kill them with the caller's service.
	if root, err := host.Open("/"); err != nil {
		return err
	} else if !isCgroup2(root.Location().V2) {
		return cgfs.Unavailablef("a unit of its own takes the kernel's cgroup v2, and the host's mode is %s", host.Mode())
	}
	return nil
}

// isCgroup2 reports whether systemd would find a v2 cgroup at dir.
func isCgroup2(dir string) bool {
	var st unix.Statfs_t
	return unix.Statfs(dir, &st) == nil && st.Type == unix.CGROUP2_SUPER_MAGIC
}

func claim(ctx context.Context, host *cgroupslib.Host, name string, c config) (*cgroupslib.Group, error) {
	m, err := connect(ctx, busAddress())
	if err != nil {
		return nil, err
	}
	defer m.Close()
	if os.Geteuid() != 0 {
		if err := m.enter(ctx, host); err != nil {
			return nil, err
		}
	}
	if err := m.ensure(ctx, unitName(name), c); err != nil {
		return nil, err
	}
	unit, err := m.cgroup(ctx, host, unitName(name))
	if err != nil {
		return nil, err
	}
	if err := moveHolder(unit); err != nil {
		return nil, err
	}
	return host.Claim(ctx, name, cgroupslib.Under(unit.Dir("")))
}

func release(ctx context.Context, host *cgroupslib.Host, name string) error {
	m, err := connect(ctx, busAddress())
	if err != nil {
		return err
	}
	defer m.Close()
	unit := unitName(name)
	if state, err := m.state(ctx, unit); state == absent || err != nil {
		return err
	}
	// Stopping alone would give a task that ignores SIGTERM a minute and a half.
	g, err := m.cgroup(ctx, host, unit)
	if err == nil {
		err = g.Kill(ctx)
	}
	if err != nil && !errors.Is(err, cgroupslib.ErrGone) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := m.StopUnitContext(ctx, unit, "replace", nil); err != nil && !busError(err, "systemd1.NoSuchUnit") {
		return explain(ctx, "stop the unit", err)
	}
	return m.awaitEnd(ctx, unit, g)
}

// awaitEnd returns once the unit that had the cgroup g, which may be nil, has ended.
func (m manager) awaitEnd(ctx context.Context, unit string, g *cgroupslib.Group) error {
	return await(ctx, func() (bool, error) {
		state, err := m.state(ctx, unit)
		// A Claim may have made the unit anew since the last look.
		anew := state == "active" && errors.Is((*cgfs.Group)(g).Exists(), cgroupslib.ErrGone)
		return stopped(state) || state == queued || anew, err
	})
}

// The states of a unit that are not one of systemd's ActiveStates.
const (
	absent = "not-found"
	queued = "queued" // stopped, with a start job that has yet to run
)

func stopped(state string) bool { return state == absent || state == "inactive" || state == "failed" }

// state returns the ActiveState of one of our units, absent, or queued.
func (m manager) state(ctx context.Context, unit string) (string, error) {
	units, err := m.ListUnitsByNamesContext(ctx, []string{unit})
	switch {
	case err != nil:
		return "", explain(ctx, "look the unit up", err)
	case len(units) == 0 || units[0].LoadState == absent:
		return absent, nil
	case units[0].Description != description:
		return "", fmt.Errorf("the unit is not one that Claim made: %w", fs.ErrExist)
	case stopped(units[0].ActiveState) && units[0].JobType == "start":
		return queued, nil
	}
	return units[0].ActiveState, nil
}

// ensure returns once the unit is running, whoever started it.
func (m manager) ensure(ctx context.Context, unit string, c config) error {
	started := false
	return await(ctx, func() (bool, error) {
		state, err := m.state(ctx, unit)
		if !stopped(state) {
			return state == "active", err
		}
		if started {
			return false, fmt.Errorf("%w to keep the unit running: see its journal", ErrRefused)
		}
		if state == absent {
			err = m.start(ctx, unit, c)
		} else {
			err = m.startAgain(ctx, unit, c)
		}
		// Someone else has made the unit since the look, or systemd has unloaded it.
		if started = err == nil; busError(err, "systemd1.UnitExists", "systemd1.NoSuchUnit") {
			return false, nil
		}
		return false, err
	})
}

// startAgain starts a stopped unit. systemd keeps one loaded while another unit
// refers to it, as with After=, and until then neither replaces nor changes it.
func (m manager) startAgain(ctx context.Context, unit string, c config) error {
	slice, err := m.text(ctx, unit, "Service", "Slice")
	if err != nil {
		return err
	}
	if c.slice != "" && c.slice != slice {
		// A unit that has been unloaded meanwhile reads as being in no slice.
		if state, err := m.state(ctx, unit); state != absent {
			return cmp.Or(err, fmt.Errorf("%w to move the unit from %s to %s while another unit refers to it", ErrRefused, slice, c.slice))
		}
		return m.start(ctx, unit, c)
	}
	// This also resets the count of starts, which systemd limits to five in ten seconds.
	if err = m.ResetFailedUnitContext(ctx, unit); err == nil {
		_, err = m.StartUnitContext(ctx, unit, "replace", nil)
	}
	return explain(ctx, "start the unit again", err)
}

func (m manager) start(ctx context.Context, unit string, c config) error {
	properties := []sd.Property{
		sd.PropDescription(description),
		sd.PropType("exec"), // active only once the holder is in its cgroup
		sd.PropExecStart([]string{"sleep", strconv.Itoa(math.MaxInt32)}, true), // true: any exit status will do
		property("Delegate", true),
		property("IgnoreOnIsolate", true), // no target wants the unit, so each isolate would stop it
		property("OOMPolicy", "continue"),
		property("OOMScoreAdjust", int32(-1000)),
		property("TasksMax", uint64(math.MaxUint64)),
		property("CollectMode", "inactive-or-failed"),
	}
	if c.slice != "" {
		properties = append(properties, sd.PropSlice(c.slice))
	}
	// From systemd 250 the tasks can outlive a holder that someone kills.
	_, err := m.StartTransientUnitContext(ctx, unit, "fail", append(properties, property("ExitType", "cgroup")), nil)
	if busError(err, "DBus.Error.PropertyReadOnly") {
		_, err = m.StartTransientUnitContext(ctx, unit, "fail", properties, nil)
	}
	return explain(ctx, "start the unit", err)
}

// cgroup returns a unit's own cgroup, borrowed.
func (m manager) cgroup(ctx context.Context, host *cgroupslib.Host, unit string) (*cgroupslib.Group, error) {
	path, err := m.text(ctx, unit, "Service", "ControlGroup")
	if err != nil {
		return nil, err
	}
	if path == "" {
		return nil, cgroupslib.ErrGone
	}
	return host.Open(path)
}

// moveHolder empties the unit's own cgroup, so that it can pass controllers on.
func moveHolder(unit *cgroupslib.Group) error {
	node, err := (*cgfs.Group)(unit).Primary()
	if err != nil {
		return err
	}
	return node.Do(func(h *cgfs.Handle) error {
		pids, _, err := h.OwnProcs()
		if err != nil || len(pids) == 0 {
			return err
		}
		leaf, err := h.Mkdir(holderLeaf)
		if errors.Is(err, fs.ErrExist) {
			leaf, err = h.Child(holderLeaf)
		}
		if err != nil {
			return err
		}
		defer leaf.Close()
		for _, pid := range pids {
			if err := leaf.Write("cgroup.procs", strconv.Itoa(pid)); err != nil && !errors.Is(err, syscall.ESRCH) {
				return err
			}
		}
		return nil
	})
}

// enter brings the caller inside the user's manager, if it is not there.
func (m manager) enter(ctx context.Context, host *cgroupslib.Host) error {
	top, err := m.text(ctx, "-.slice", "Slice", "ControlGroup")
	if err != nil {
		return err
	}
	var own string
	inside := func() (bool, error) {
		self, err := host.Self()
		own = self.String()
		return strings.HasPrefix(own, strings.TrimSuffix(top, "/")+"/"), err
	}
	if ok, err := inside(); ok || err != nil {
		return err
	}
	if !strings.HasSuffix(own, ".scope") {
		return fmt.Errorf("%w: a plain user cannot place tasks from %s in %s; give the service Delegate=yes and use Host.Claim, or run it under the user's manager",
			cgroupslib.ErrNotDelegated, own, top)
	}

	scope := "corral-caller-" + strings.ToLower(rand.Text()) + ".scope"
	if _, err := m.StartTransientUnitContext(ctx, scope, "fail", []sd.Property{
		sd.PropDescription(description),
		sd.PropPids(0), // the sender, whose own number may mean a stranger in the manager's PID namespace
		property("CollectMode", "inactive-or-failed"),
	}, nil); err != nil {
		return explain(ctx, "start a scope for the caller", err)
	}
	return await(ctx, func() (bool, error) {
		state, err := m.state(ctx, scope)
		if err != nil {
			return false, err
		}
		ok, err := inside()
		if !ok && err == nil && state == absent {
			err = fmt.Errorf("%w to move the caller out of %s", ErrRefused, own)
		}
		return ok, err
	})
}
