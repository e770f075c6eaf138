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
	"github.com/corral/corral/procs/durable"
)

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
	if f.Procs, err = d.machine.Procs.Probe(ctx); err != nil {
		return f, err
	}
	f.Mode, f.Kernel = d.machine.Cgroups.Mode(), d.machine.Cgroups.Features()
	f.check("supervisor", "", unless(f.Procs.Helper, "this binary cannot run itself again"), "take away its setuid bit and file capabilities")
	if err := d.tasks.Update(ctx, func(tx *durable.Tx[Record]) error { return d.checkCgroups(ctx, tx, &f) }); err != nil {
		return f, err
	}
	// A dry run needs the same privilege as a real one.
	_, why := d.netns.Reconcile(ctx, wanting(nil), netnsutil.DryRun())
	if ignore(why, fs.ErrPermission) != nil {
		return f, why
	}
	f.check("netns", "", why, "run as root")
	f.check("isolation", "", unless(f.Procs.Isolation || os.Geteuid() != 0 && f.Procs.UserNS, "namespaces or mounts are refused"), "use Linux 5.12, as root or with user namespaces allowed")
	f.check("user", "", unless(f.Procs.User, "no CAP_SETUID and CAP_SETGID"), "run as root")
	return f, nil
}

func (d *Driver) checkCgroups(ctx context.Context, tx *durable.Tx[Record], f *Fingerprint) error {
	p, err := tx.Parent(ctx)
	if err != nil {
		return err
	}
	advice := "run as root, on a host that has the controller mounted"
	if f.Mode == cgroupslib.V2 {
		advice = "run as root, or under `systemd-run --user --scope -p Delegate=yes`; cpuset also needs Delegate=cpuset in user@.service"
	}
	if p.Group == nil {
		f.check("cgroup", "", p.Unavailable, advice)
	} else {
		f.check("cgroup", p.Group.String(), nil, "")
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
		_, skipped, err := p.Group.Enforceable(c.limits)
		if err != nil {
			return err
		} else if len(skipped) > 0 {
			err = skipped[0].Err
		}
		f.check(c.flag, "", err, advice)
	}
	why := p.Unavailable
	if p.Group == nil {
		why = errors.New("no cgroup")
	}
	f.check("cpuset", fmt.Sprintf("CPUs %s are online", d.machine.Topology.Online()), why, advice)
	return nil
}
