package netnsutil

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

const (
	// nameTimeout bounds the work on one name, whatever the caller's context.
	nameTimeout = time.Minute
	// mountTimeout is how long another tool, which takes no lock, gets to mount
	// its namespace on the empty file that it has just made.
	mountTimeout = 500 * time.Millisecond
)

// A nameState is what an operation knows of one name: the file at its path, and
// its ownership record.
type nameState struct {
	store   *Store
	session nsys.Session
	name    string
	file    nsys.RecordFile // nil unless locked

	entry      nsys.Entry
	id         nsys.ID // of entry.NS, if it is on record or may be adopted
	record     record  // zero if there is none
	unreadable error   // why the record is incomplete
	recorded   bool    // the record is of the very namespace at the name
	adoptable  bool
}

func (n *nameState) lock(create bool) (err error) {
	n.file, err = n.session.Lock(n.name, create)
	return err
}

func (n *nameState) close() {
	n.closeEntry()
	if n.file != nil {
		n.file.Unlock()
		n.file = nil
	}
}

func (n *nameState) closeEntry() {
	if n.entry.NS != nil {
		n.entry.NS.Close()
		n.entry.NS = nil
	}
}

func (n *nameState) inspect() error {
	err := n.read()
	if err == nil {
		err = n.identify()
	}
	if err != nil {
		n.closeEntry()
	}
	return err
}

// read finds what is at the name and what is on record.
func (n *nameState) read() (err error) {
	n.closeEntry()
	n.id, n.recorded, n.adoptable = nsys.ID{}, false, false
	if n.entry, err = n.session.Look(n.name); err != nil {
		return err
	}
	var data []byte
	if n.file != nil {
		data, err = n.file.Read()
	} else {
		data, err = n.session.Peek(n.name)
	}
	if err != nil {
		return err
	}
	n.record, n.unreadable = decodeRecord(data)
	return nil
}

// identify finds whether the record is of the namespace at the name. It has to
// enter the namespace for that.
func (n *nameState) identify() (err error) {
	if n.entry.Kind != nsys.Bound || n.unreadable != nil {
		return nil
	}
	matches := n.store.mayAdopt(n.name)
	if n.record.Owner == "" && !matches {
		return nil
	}
	if n.id, err = n.entry.NS.ID(); err != nil {
		return err
	}
	n.recorded = n.record.Boot == n.session.Boot() && n.record.id() == n.id
	n.adoptable = matches && !n.recorded
	return nil
}

func (s *Store) mayAdopt(name string) bool { return s.config.Adopt != nil && s.config.Adopt(name) }

// awaitMount waits until an empty file is old enough to count as abandoned.
func (n *nameState) awaitMount(ctx context.Context) error {
	if n.entry.Kind != nsys.Placeholder || n.entry.Age >= mountTimeout {
		return nil
	}
	if err := sleep(ctx, mountTimeout-n.entry.Age); err != nil {
		return err
	}
	return n.inspect()
}

// owned reports whether the name holds a namespace of this owner's.
func (n *nameState) owned() bool { return n.recorded && n.ourRecord() || n.adoptable }

// halfDeleted reports whether an owned namespace may have lost links to a
// delete that did not finish.
func (n *nameState) halfDeleted() bool { return n.recorded && n.ourRecord() && n.record.Deleting }

// taken reports whether the name holds anything but an empty file.
func (n *nameState) taken() bool { return n.entry.Kind == nsys.Bound || n.entry.Kind == nsys.Other }

func (n *nameState) ourRecord() bool { return n.record.Owner == n.store.owner }

func (n *nameState) othersRecord() bool { return n.record.Owner != "" && !n.ourRecord() }

func (n *nameState) adopted() bool { return n.adoptable || n.record.Adopted }

func (n *nameState) age() time.Duration {
	if n.recorded {
		return max(0, n.session.Uptime()-n.record.Claimed)
	}
	return n.entry.Age
}

// notOwned explains why a taken name is not this owner's.
func (n *nameState) notOwned() error {
	switch {
	case n.entry.Kind == nsys.Other:
		return fmt.Errorf("%w: %w", ErrNotOwned, ErrNotNamespace)
	case n.unreadable != nil:
		return fmt.Errorf("%w: %w", ErrNotOwned, n.unreadable)
	case n.recorded:
		return fmt.Errorf("%w: it belongs to %q", ErrNotOwned, n.record.Owner)
	}
	return fmt.Errorf("%w: another tool made it", ErrNotOwned)
}

func (n *nameState) newRecord(id nsys.ID) record {
	return record{
		Version: recordVersion, Owner: n.store.owner, Boot: n.session.Boot(),
		Inode: id.Inode, Cookie: id.Cookie, Ctime: id.Ctime, Claimed: n.session.Uptime(),
	}
}

// currentRecord is the record of an owned namespace, stored or not.
func (n *nameState) currentRecord() record {
	if !n.adoptable {
		return n.record
	}
	r := n.newRecord(n.id)
	r.Claimed, r.Adopted = max(0, r.Claimed-n.entry.Age), true
	return r
}

// claim renews the record. It always changes, which a running pass notices.
func (n *nameState) claim() error {
	r := n.currentRecord()
	r.Claimed = max(n.session.Uptime(), r.Claimed+1)
	return n.file.Write(r.encode())
}

// create writes the record first. Until the namespace has a name it ends with
// this process, so no crash leaves one that is not on record.
func (n *nameState) create(ctx context.Context) error {
	if n.taken() {
		return fs.ErrExist
	}
	if err := whileBusy(ctx, n.session.Prepare); err != nil {
		return err
	}
	if n.entry.Kind == nsys.Placeholder {
		if err := n.session.Unbind(n.name, nil); err != nil {
			return err
		}
	}
	ns, err := n.session.New()
	if err != nil {
		return err
	}
	defer ns.Close()
	id, err := ns.ID()
	if err != nil {
		return err
	}
	if err = n.file.Write(n.newRecord(id).encode()); err == nil {
		err = n.session.Bind(n.name, ns)
	}
	if err != nil {
		return errs.Join(err, n.file.Write(nil))
	}
	return nil
}

// shared reports whether an owned name leads to links that others rely on.
func (n *nameState) shared() (bool, error) {
	ns := n.entry.NS
	if isHost, err := ns.IsHost(); isHost || err != nil || !n.adopted() {
		return isHost, err
	}
	if aliased, err := ns.Aliased(); aliased || err != nil {
		return aliased, err
	}
	return ns.Occupied()
}

// remove deletes an owned namespace. The record goes last, so that the next
// pass finishes whatever a crash interrupts.
func (n *nameState) remove(ctx context.Context) error {
	shared, err := n.shared()
	if err != nil {
		return err
	}
	r := n.currentRecord()
	r.Deleting = true
	// The mark matters only if this is interrupted. A full disk must not stop a delete.
	_ = n.file.Write(r.encode())
	if !shared {
		if err := n.tearDown(ctx); err != nil {
			return err
		}
		if err := n.entry.NS.FreeLinks(ctx); err != nil {
			return err
		}
	}
	return n.clear()
}

// removeRemains clears away what is left of a namespace that is gone, or was
// never mounted.
func (n *nameState) removeRemains(ctx context.Context) error {
	if err := n.tearDown(ctx); err != nil {
		return err
	}
	return n.clear()
}

// tearDown calls the hooks of WithStoreTearDown.
func (n *nameState) tearDown(ctx context.Context) error {
	for _, hook := range slices.Backward(n.store.config.TearDown) {
		if err := hook(ctx, n.store.path(n.name)); err != nil {
			return fmt.Errorf("tear down: %w", err)
		}
	}
	return nil
}

// clear drops the name, if it is still what was inspected, and the record.
func (n *nameState) clear() error {
	if n.entry.Kind != nsys.Absent {
		if err := n.session.Unbind(n.name, n.entry.NS); err != nil {
			return err
		}
	}
	return n.file.Write(nil)
}

// dropStaleRecord forgets a name of this owner's that something else has taken.
func (n *nameState) dropStaleRecord() error {
	if !n.ourRecord() || n.unreadable != nil {
		return nil
	}
	return n.file.Write(nil)
}

// whileBusy polls for a lock, because a blocking flock cannot be cancelled.
func whileBusy(ctx context.Context, try func() error) error {
	var last error
	err := sys.Poll(ctx, func() (bool, error) {
		last = try()
		return !errors.Is(last, nsys.ErrBusy), nil
	})
	if err != nil {
		return fmt.Errorf("%w: %w", last, err)
	}
	return last
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
