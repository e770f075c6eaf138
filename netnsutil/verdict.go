package netnsutil

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/corral/corral/netnsutil/internal/nsys"
)

// open locks and reads a name without waiting. It returns nil for one that
// is plainly another's, so that passes of different owners keep out of each
// other's way. Unless write is set, it makes no file to lock.
func (p *pass) open(name string, write bool) (*site, error) {
	data, err := p.sys.Peek(name)
	if err != nil {
		return nil, err
	}
	t := &site{store: p.store, sys: p.sys, name: name}
	t.record, _ = decodeRecord(data)
	matches := p.store.mayAdopt(name)
	if t.othersRecord() {
		if !matches {
			return nil, nil
		}
		// The record may be stale, and the name since taken by something to adopt.
		err := t.inspect()
		t.close()
		if err != nil || !t.adoptable {
			return nil, err
		}
	}
	create := write && matches
	switch err := t.lock(create); {
	case errors.Is(err, fs.ErrNotExist) && !create:
		if !matches {
			return nil, nil
		}
	case errors.Is(err, nsys.ErrBusy) && !t.ourRecord() && !matches:
		return nil, nil
	case err != nil:
		return nil, err
	}
	if err := t.read(); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// handle decides about one name and acts on it. An error overrides the outcome.
func (p *pass) handle(ctx context.Context, name string, wanted bool, before *sighting) (outcome, error) {
	if !wanted && before == nil {
		return p.latecomer(name)
	}
	absent := unrelated
	if wanted {
		absent = missing
	}
	t, err := p.open(name, !p.dryRun)
	switch {
	case errors.Is(err, nsys.ErrBusy):
		return kept, nil
	case err != nil || t == nil:
		return absent, err
	}
	defer t.close()
	if err := t.identify(); err != nil {
		return unrelated, err
	}
	if !wanted && !p.dryRun {
		if err := t.settle(ctx); err != nil {
			return unrelated, err
		}
	}
	// Without a namespace: a record of ours, or the empty file of a name to adopt.
	remains := !t.taken() && (t.ourRecord() ||
		t.entry.Kind == nsys.Placeholder && !t.othersRecord() && p.store.mayAdopt(name))
	switch {
	case t.unreadable != nil && !t.othersRecord() && (t.taken() || t.record.Version > recordVersion):
		return unrelated, t.unreadable
	case t.halfDeleted() && wanted:
		return missing, nil
	case t.owned() && wanted:
		if t.adoptable && !p.dryRun {
			return kept, t.slot.Write(t.currentRecord().encode())
		}
		return kept, nil
	case remains && wanted:
		return missing, nil
	case !t.owned() && !remains:
		if p.dryRun {
			return absent, nil
		}
		if t.unreadable != nil && !t.othersRecord() {
			return absent, t.slot.Write(nil) // damaged, and of nothing
		}
		return absent, t.dropStaleRecord()
	case before.err != nil:
		return unrelated, before.err
	case before.record != t.record || before.kind != t.entry.Kind || t.adoptable && before.id != t.id:
		return kept, nil
	case ctx.Err() != nil:
		return unrelated, ctx.Err()
	case remains:
		return removed, p.sweep(ctx, t)
	case before.age < p.grace && !t.halfDeleted():
		return kept, nil
	}
	err = p.evict(ctx, t)
	if errors.Is(err, nsys.ErrInUse) {
		return inUse, nil
	}
	return removed, err
}

// latecomer reports on a name that the survey did not sight. It takes no lock,
// which could turn away a concurrent pass that did.
func (p *pass) latecomer(name string) (outcome, error) {
	data, err := p.sys.Peek(name)
	r, _ := decodeRecord(data)
	if r.Owner == p.store.owner {
		return kept, err
	}
	return unrelated, err
}

// sweep clears away the remains of a namespace that is gone or never came to be.
func (p *pass) sweep(ctx context.Context, t *site) error {
	if p.dryRun {
		return nil
	}
	if err := p.callHook(ctx, t.name, ""); err != nil {
		return err
	}
	return t.clear()
}

// evict removes an unwanted namespace, or fails with nsys.ErrInUse.
func (p *pass) evict(ctx context.Context, t *site) error {
	if err := p.vacate(ctx, t); err != nil || p.dryRun {
		return err
	}
	if p.tearDown != nil {
		// The hook would take the links of an alias just as surely.
		borrowed, err := t.borrowed()
		if err == nil && !borrowed {
			err = p.callHook(ctx, t.name, p.store.path(t.name))
		}
		if err == nil {
			err = p.vacate(ctx, t) // the hook may have taken long
		}
		if err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return t.remove(ctx)
}

// vacate makes sure that no process is inside, or fails with nsys.ErrInUse.
func (p *pass) vacate(ctx context.Context, t *site) error {
	ns := t.entry.NS
	if occupied, err := ns.Occupied(); !occupied || err != nil {
		return err
	}
	vital, err := ns.Vital()
	switch {
	case err != nil:
		return err
	case vital || !p.kill || t.adopted():
		return nsys.ErrInUse
	case p.dryRun:
		return ns.Killable()
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return ns.Kill(ctx)
}

func (p *pass) callHook(ctx context.Context, name, path string) error {
	if p.tearDown == nil {
		return nil
	}
	if err := p.tearDown(ctx, name, path); err != nil {
		return fmt.Errorf("tear down: %w", err)
	}
	return nil
}
