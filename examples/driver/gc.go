package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/procs"
)

// Swept is what GC removed.
type Swept struct {
	Tasks      []string `json:"tasks"`
	Cgroups    []string `json:"cgroups"`
	Namespaces []string `json:"namespaces"`
}

// GC finishes what a crash interrupted. The lock keeps starts out meanwhile, so
// it needs no grace period. One failure does not stop the rest.
func (d *Driver) GC(ctx context.Context) (swept Swept, err error) {
	swept = Swept{[]string{}, []string{}, []string{}} // not null in JSON
	unlock, err := d.state.lock(ctx)
	if err != nil {
		return swept, err
	}
	defer unlock()
	wanted, unwanted, err := d.state.names()
	if err != nil {
		return swept, err
	}
	p, err := d.findParent(ctx)
	errs := []error{err}
	if err != nil {
		p = &parent{}
	}
	for _, name := range unwanted {
		if err := d.removeTask(ctx, p, name); err != nil {
			errs = append(errs, err)
		} else {
			swept.Tasks = append(swept.Tasks, name)
		}
	}
	var cgroups, namespaces []string
	for _, name := range wanted {
		cgroups, namespaces = append(cgroups, cgroupName(name)), append(namespaces, d.netnsName(name))
		r, err := d.state.record(name)
		if err == nil && !r.StopBy.IsZero() && time.Now().After(r.StopBy) {
			err = d.kill(ctx, name)
		}
		errs = append(errs, err)
	}
	removed, err := p.reconcile(ctx, cgroups)
	report, netnsErr := d.netns.Reconcile(ctx, fixed(namespaces), netnsutil.WithGrace(0))
	swept.Cgroups, swept.Namespaces = append(swept.Cgroups, removed...), append(swept.Namespaces, report.Removed...)
	errs = append(errs, err, ignore(netnsErr, fs.ErrPermission), d.retireParent(ctx))
	return swept, errors.Join(errs...)
}

func (d *Driver) kill(ctx context.Context, name string) error {
	task, err := d.Recover(ctx, name)
	if err != nil {
		return ignore(err, procs.ErrGone)
	}
	defer task.Close()
	_, err = task.Stop(ctx, os.Kill, 0)
	return err
}

func fixed(names []string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return names, nil }
}
