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

// handle decides about one name and acts on it. An error overrides the outcome.
func (p *pass) handle(ctx context.Context, name string, wanted bool, before *snapshot) (outcome, error) {
	if !wanted && before == nil {
		return p.classifyNew(name)
	}
	absent := unrelated
	if wanted {
		absent = missing
	}
	n, err := p.open(name, !p.dryRun)
	switch {
	case errors.Is(err, nsys.ErrBusy):
		return kept, nil
	case err != nil || n == nil:
		return absent, err
	}
	defer n.close()
	if err := n.identify(); err != nil {
		return unrelated, err
	}
	if !wanted && !p.dryRun {
		if err := n.awaitMount(ctx); err != nil {
			return unrelated, err
		}
	}
	// Without a namespace: a record of ours, or the empty file of a name to adopt.
	remains := !n.taken() && (n.ourRecord() ||
		n.entry.Kind == nsys.Placeholder && !n.othersRecord() && p.store.mayAdopt(name))
	switch {
	case n.unreadable != nil && !n.othersRecord() && (n.taken() || n.record.Version > recordVersion):
		return unrelated, n.unreadable
	case n.halfDeleted() && wanted:
		return missing, nil
	case n.owned() && wanted:
		if n.adoptable && !p.dryRun {
			return kept, n.file.Write(n.currentRecord().encode())
		}
		return kept, nil
	case remains && wanted:
		return missing, nil
	case !n.owned() && !remains:
		if p.dryRun {
			return absent, nil
		}
		if n.unreadable != nil && !n.othersRecord() {
			return absent, n.file.Write(nil) // a damaged record, and no namespace
		}
		return absent, n.dropStaleRecord()
	case before.err != nil:
		return unrelated, before.err
	case before.record != n.record || before.kind != n.entry.Kind || n.adoptable && before.id != n.id:
		return kept, nil
	case ctx.Err() != nil:
		return unrelated, ctx.Err()
	case remains:
		return removed, p.removeRemains(ctx, n)
	case before.age < p.grace && !n.halfDeleted():
		return kept, nil
	}
	err = p.removeUnwanted(ctx, n)
	if errors.Is(err, nsys.ErrInUse) {
		return inUse, nil
	}
	return removed, err
}

// classifyNew reports on a name that has no snapshot, and so cannot be removed. It
// takes no lock, which would make a concurrent pass skip the name.
func (p *pass) classifyNew(name string) (outcome, error) {
	data, err := p.session.Peek(name)
	r, _ := decodeRecord(data)
	if r.Owner == p.store.owner {
		return kept, err
	}
	return unrelated, err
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

// removeUnwanted removes an unwanted namespace, or fails with nsys.ErrInUse.
func (p *pass) removeUnwanted(ctx context.Context, n *nameState) error {
	if err := p.requireEmpty(ctx, n); err != nil || p.dryRun {
		return err
	}
	if p.tearDown != nil {
		// The hook, too, would remove links that others rely on.
		shared, err := n.shared()
		if err == nil && !shared {
			err = p.callHook(ctx, n.name, p.store.path(n.name))
		}
		if err == nil {
			err = p.requireEmpty(ctx, n) // the hook may have taken long
		}
		if err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, nameTimeout)
	defer cancel()
	return n.remove(ctx)
}

// requireEmpty makes sure that no process is inside, or fails with nsys.ErrInUse.
func (p *pass) requireEmpty(ctx context.Context, n *nameState) error {
	ns := n.entry.NS
	if occupied, err := ns.Occupied(); !occupied || err != nil {
		return err
	}
	isHost, err := ns.IsHost()
	switch {
	case err != nil:
		return err
	case isHost || !p.kill || n.adopted():
		return nsys.ErrInUse
	case p.dryRun:
		return ns.Killable()
	}
	ctx, cancel := context.WithTimeout(ctx, nameTimeout)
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
