package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/procs"
)

// The states of a task's main process.
const (
	running = "running"
	exited  = "exited"
	lost    = "lost"    // it has ended, and nobody saw how
	damaged = "damaged" // its records cannot be read
)

// Status is a task at one moment.
type Status struct {
	Record
	State       string              `json:"state"`
	PID         int                 `json:"pid,omitempty"`
	Containment procs.Containment   `json:"containment,omitempty"`
	Cgroup      cgroupslib.Location `json:"cgroup,omitzero"`
	Exit        *procs.Exit         `json:"exit,omitempty"`
	Error       string              `json:"error,omitempty"`

	err error
}

// Inspect describes a task.
func (d *Driver) Inspect(ctx context.Context, name string) (s Status) {
	var task *procs.Task
	if s.Record, s.err = d.state.record(name); s.err == nil {
		task, s.err = d.Recover(ctx, name)
	}
	if errors.Is(s.err, procs.ErrGone) {
		return Status{Record: s.Record, State: lost}
	} else if s.err != nil {
		s.State, s.Error = damaged, s.err.Error()
		return s
	}
	defer task.Close()
	s.State, s.PID, s.Containment = running, task.PID(), task.Containment()
	if g := task.Cgroup(); g != nil {
		s.Cgroup = g.Location()
	}
	if exit, ended := task.Exit(); ended && exit.Code < 0 {
		s.State = lost
	} else if ended {
		s.State, s.Exit = exited, &exit
	}
	return s
}

// List describes every task, by name.
func (d *Driver) List(ctx context.Context) ([]Status, error) {
	names, _, err := d.state.names()
	list := []Status{}
	for _, name := range names {
		s := d.Inspect(ctx, name)
		if _, removed := errors.AsType[noTaskError](s.err); !removed {
			list = append(list, s)
		}
	}
	return list, errors.Join(err, ctx.Err())
}

// A Check says whether tasks can have something and, if not, how to get it.
type Check struct {
	Name      string `json:"name"`
	Available bool   `json:"available"`
	Detail    string `json:"detail,omitempty"`
	Advice    string `json:"advice,omitempty"`
}

// Fingerprint is what this user's tasks can have on this host.
type Fingerprint struct {
	Mode   cgroupslib.Mode      `json:"cgroup_mode"`
	Checks []Check              `json:"checks"`
	Kernel []cgroupslib.Feature `json:"cgroup_features"`
	Procs  procs.Support        `json:"procs"`
}

func (f *Fingerprint) check(name, detail string, why error, advice string) {
	if why == nil {
		f.Checks = append(f.Checks, Check{name, true, detail, ""})
	} else {
		f.Checks = append(f.Checks, Check{name, false, why.Error(), advice})
	}
}

func unless(ok bool, why string) error {
	if ok {
		return nil
	}
	return errors.New(why)
}

// Fingerprint finds out by trying, and removes what it made for that.
func (d *Driver) Fingerprint(ctx context.Context) (f Fingerprint, err error) {
	if f.Procs, err = procs.Probe(ctx); err != nil {
		return f, err
	}
	unlock, err := d.state.lock(ctx)
	if err != nil {
		return f, err
	}
	defer unlock()
	p, err := d.claimParent(ctx)
	if err != nil {
		return f, err
	}
	defer func() { err = errors.Join(err, d.retireParent(ctx)) }()
	f.Mode, f.Kernel = d.host.Mode(), d.host.Features()

	f.check("supervisor", "", unless(f.Procs.Helper, "this binary cannot run itself again"), "take away its setuid bit and file capabilities")
	if err := d.checkCgroups(&f, p); err != nil {
		return f, err
	}
	// A dry run needs the same privilege as a real one.
	_, why := d.netns.Reconcile(ctx, fixed(nil), netnsutil.DryRun())
	if ignore(why, fs.ErrPermission) != nil {
		return f, why
	}
	f.check("netns", "", why, "run as root")
	f.check("isolation", "", unless(f.Procs.Isolation || os.Geteuid() != 0 && f.Procs.UserNS, "namespaces or mounts are refused"), "use Linux 5.12, as root or with user namespaces allowed")
	f.check("user", "", unless(f.Procs.User, "no CAP_SETUID and CAP_SETGID"), "run as root")
	return f, nil
}

func (d *Driver) checkCgroups(f *Fingerprint, p *parent) error {
	advice := "run as root, on a host that has the controller mounted"
	if f.Mode == cgroupslib.V2 {
		advice = "run as root, or under `systemd-run --user --scope -p Delegate=yes`; cpuset also needs Delegate=cpuset in user@.service"
	}
	if p.group == nil {
		f.check("cgroup", "", p.lacks, advice)
	} else {
		f.check("cgroup", p.group.String(), nil, "")
	}
	for _, c := range []struct {
		flag   string
		limits cgroupslib.Limits
	}{
		{"memory", cgroupslib.Limits{MemoryMax: cgroupslib.Max(1 << 30)}},
		{"pids", cgroupslib.Limits{PidsMax: cgroupslib.Max(100)}},
		{"cpu-shares", cgroupslib.Limits{CPUWeight: cgroupslib.Shares(512)}},
		{"cpu-quota", cgroupslib.Limits{CPUQuota: cpuPeriod}},
	} {
		_, skipped, err := p.group.Enforceable(c.limits)
		if err != nil {
			return err
		} else if len(skipped) > 0 {
			err = skipped[0].Err
		}
		f.check(c.flag, "", err, advice)
	}
	why := p.lacks
	if p.group == nil {
		why = errors.New("no cgroup")
	}
	f.check("cpuset", fmt.Sprintf("CPUs %s are online", d.topology.Online()), why, advice)
	return nil
}
