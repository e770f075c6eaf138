package netnsutil

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/corral/corral/internal/reconcile"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

// open locks and reads a name without waiting. It returns nil for one that
// is plainly another's, so that passes of different owners keep out of each
// other's way. Unless write is set, it makes no file to lock.
func (p *pass) open(name string, write bool) (*nameState, error) {
	data, err := p.session.Peek(name)
	if err != nil {
		return nil, err
	}
	n := &nameState{store: p.store, session: p.session, name: name}
	n.record, _ = decodeRecord(data)
	matches := p.store.mayAdopt(name)
	if n.othersRecord() {
		if !matches {
			return nil, nil
		}
		// The record may be stale, and the name since taken by something to adopt.
		err := n.inspect()
		n.close()
		if err != nil || !n.adoptable {
			return nil, err
		}
	}
	create := write && matches
	switch err := n.lock(create); {
	case errors.Is(err, fs.ErrNotExist) && !create:
		if !matches {
			return nil, nil
		}
	case errors.Is(err, nsys.ErrBusy) && !n.ourRecord() && !matches:
		return nil, nil
	case err != nil:
		return nil, err
	}
	if err := n.read(); err != nil {
		n.close()
		return nil, err
	}
	return n, nil
}

// handle decides about one name and acts on it. An error overrides the verdict.
func (p *pass) handle(ctx context.Context, name string, wanted bool, before *snapshot) (reconcile.Verdict, error) {
	if !wanted && before == nil {
		return p.classifyNew(name)
	}
	absent := reconcile.Unrelated
	if wanted {
		absent = reconcile.Missing
	}
	n, err := p.open(name, !p.dryRun)
	switch {
	case errors.Is(err, nsys.ErrBusy):
		return reconcile.Kept, nil
	case err != nil || n == nil:
		return absent, err
	}
	defer n.close()
	if err := n.identify(); err != nil {
		return reconcile.Unrelated, err
	}
	if !wanted && !p.dryRun {
		if err := n.awaitMount(ctx); err != nil {
			return reconcile.Unrelated, err
		}
	}
	// Without a namespace: a record of ours, or the empty file of a name to adopt.
	remains := !n.taken() && (n.ourRecord() ||
		n.entry.Kind == nsys.Placeholder && !n.othersRecord() && p.store.mayAdopt(name))
	switch {
	case n.unreadable != nil && !n.othersRecord() && (n.taken() || n.record.Version > recordVersion):
		return reconcile.Unrelated, n.unreadable
	case n.halfDeleted() && wanted:
		return reconcile.Missing, nil
	case n.owned() && wanted:
		if n.adoptable && !p.dryRun {
			return reconcile.Kept, n.file.Write(n.currentRecord().encode())
		}
		return reconcile.Kept, nil
	case remains && wanted:
		return reconcile.Missing, nil
	case !n.owned() && !remains:
		if p.dryRun {
			return absent, nil
		}
		if n.unreadable != nil && !n.othersRecord() {
			return absent, n.file.Write(nil) // a damaged record, and no namespace
		}
		return absent, n.dropStaleRecord()
	case before.err != nil:
		return reconcile.Unrelated, before.err
	case before.record != n.record || before.kind != n.entry.Kind || n.adoptable && before.id != n.id:
		return reconcile.Kept, nil
	case ctx.Err() != nil:
		return reconcile.Unrelated, ctx.Err()
	case remains:
		return reconcile.Removed, p.removeRemains(ctx, n)
	}
	result := p.shared().Dispose(ctx, unwanted{p, n, before.age})
	return result.Verdict, result.Err
}

// classifyNew reports on a name that has no snapshot, and so cannot be removed. It
// takes no lock, which would make a concurrent pass skip the name.
func (p *pass) classifyNew(name string) (reconcile.Verdict, error) {
	data, err := p.session.Peek(name)
	r, _ := decodeRecord(data)
	if r.Owner == p.store.owner {
		return reconcile.Kept, err
	}
	return reconcile.Unrelated, err
}

// removeRemains clears away the record or empty file of an unwanted name.
func (p *pass) removeRemains(ctx context.Context, n *nameState) error {
	if p.dryRun {
		return nil
	}
	if err := p.callHook(ctx, n.name, ""); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, nameTimeout)
	defer cancel()
	return n.removeRemains(ctx)
}

// unwanted is a locked namespace as a [reconcile.Object].
type unwanted struct {
	pass *pass
	name *nameState
	age  time.Duration // when the pass began
}

func (u unwanted) Young() bool { return u.age < u.pass.grace && !u.name.halfDeleted() }

// Occupied fails with reconcile.ErrInUse if the processes inside are never to be killed.
func (u unwanted) Occupied() (bool, error) {
	if occupied, err := u.name.entry.NS.Occupied(); !occupied || err != nil {
		return false, err
	}
	isHost, err := u.name.entry.NS.IsHost()
	if err == nil && (isHost || u.name.adopted()) {
		err = reconcile.ErrInUse
	}
	return true, err
}

func (u unwanted) Killable() error { return u.name.entry.NS.Killable() }

func (u unwanted) Kill(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, nameTimeout)
	defer cancel()
	return u.name.entry.NS.Kill(ctx)
}

func (u unwanted) Remove(ctx context.Context) error {
	p, n := u.pass, u.name
	if p.tearDown != nil {
		// The hook, too, would remove links that others rely on.
		shared, err := n.shared()
		if err == nil && !shared {
			err = p.callHook(ctx, n.name, p.store.path(n.name))
		}
		if err == nil {
			err = p.shared().Vacate(ctx, u) // the hook may have taken long
		}
		if err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, nameTimeout)
	defer cancel()
	return n.remove(ctx)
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
