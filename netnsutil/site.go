package netnsutil

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/corral/corral/backoff"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

const (
	// patience bounds the work on one name, whatever the caller's context.
	patience = time.Minute
	// settleTime is how long another tool, which takes no lock, gets to mount
	// its namespace on the empty file that it has just made.
	settleTime = 500 * time.Millisecond
)

// A site is one name as an operation finds it: what is there, and on record.
type site struct {
	store *Store
	sys   nsys.Session
	name  string
	slot  nsys.Slot // nil unless locked

	entry      nsys.Entry
	id         nsys.ID // of entry.NS, if it is on record or may be adopted
	record     record  // zero if there is none
	unreadable error   // why the record is incomplete
	recorded   bool    // the record is of the very namespace at the name
	adoptable  bool
}

func (t *site) lock(create bool) (err error) {
	t.slot, err = t.sys.Lock(t.name, create)
	return err
}

func (t *site) close() {
	t.closeEntry()
	if t.slot != nil {
		t.slot.Unlock()
		t.slot = nil
	}
}

func (t *site) closeEntry() {
	if t.entry.NS != nil {
		t.entry.NS.Close()
		t.entry.NS = nil
	}
}

func (t *site) inspect() error {
	err := t.read()
	if err == nil {
		err = t.identify()
	}
	if err != nil {
		t.closeEntry()
	}
	return err
}

// read finds what is at the name and what is on record.
func (t *site) read() (err error) {
	t.closeEntry()
	t.id, t.recorded, t.adoptable = nsys.ID{}, false, false
	if t.entry, err = t.sys.Look(t.name); err != nil {
		return err
	}
	var data []byte
	if t.slot != nil {
		data, err = t.slot.Read()
	} else {
		data, err = t.sys.Peek(t.name)
	}
	if err != nil {
		return err
	}
	t.record, t.unreadable = decodeRecord(data)
	return nil
}

// identify finds whether the two agree. That takes a visit to the namespace.
func (t *site) identify() (err error) {
	if t.entry.Kind != nsys.Bound || t.unreadable != nil {
		return nil
	}
	matches := t.store.mayAdopt(t.name)
	if t.record.Owner == "" && !matches {
		return nil
	}
	if t.id, err = t.entry.NS.ID(); err != nil {
		return err
	}
	t.recorded = t.record.Boot == t.sys.Boot() && t.record.id() == t.id
	t.adoptable = matches && !t.recorded
	return nil
}

func (s *Store) mayAdopt(name string) bool { return s.config.Adopt != nil && s.config.Adopt(name) }

// settle waits until an empty file is old enough to count as abandoned.
func (t *site) settle(ctx context.Context) error {
	if t.entry.Kind != nsys.Placeholder || t.entry.Age >= settleTime {
		return nil
	}
	if err := sleep(ctx, settleTime-t.entry.Age); err != nil {
		return err
	}
	return t.inspect()
}

// owned reports whether the name holds a namespace of this owner's.
func (t *site) owned() bool { return t.recorded && t.ourRecord() || t.adoptable }

// halfDeleted reports whether an owned namespace may have lost links to a
// delete that did not finish.
func (t *site) halfDeleted() bool { return t.recorded && t.ourRecord() && t.record.Deleting }

// taken reports whether the name holds anything but debris.
func (t *site) taken() bool { return t.entry.Kind == nsys.Bound || t.entry.Kind == nsys.Other }

func (t *site) ourRecord() bool { return t.record.Owner == t.store.owner }

func (t *site) othersRecord() bool { return t.record.Owner != "" && !t.ourRecord() }

func (t *site) adopted() bool { return t.adoptable || t.record.Adopted }

func (t *site) age() time.Duration {
	if t.recorded {
		return max(0, t.sys.Uptime()-t.record.Claimed)
	}
	return t.entry.Age
}

// notOwned explains why a taken name is not this owner's.
func (t *site) notOwned() error {
	switch {
	case t.entry.Kind == nsys.Other:
		return fmt.Errorf("%w: %w", ErrNotOwned, ErrNotNamespace)
	case t.unreadable != nil:
		return fmt.Errorf("%w: %w", ErrNotOwned, t.unreadable)
	case t.recorded:
		return fmt.Errorf("%w: it belongs to %q", ErrNotOwned, t.record.Owner)
	}
	return fmt.Errorf("%w: another tool made it", ErrNotOwned)
}

func (t *site) newRecord(id nsys.ID) record {
	return record{
		Version: recordVersion, Owner: t.store.owner, Boot: t.sys.Boot(),
		Inode: id.Inode, Cookie: id.Cookie, Ctime: id.Ctime, Claimed: t.sys.Uptime(),
	}
}

// currentRecord is the record of an owned namespace, stored or not.
func (t *site) currentRecord() record {
	if !t.adoptable {
		return t.record
	}
	r := t.newRecord(t.id)
	r.Claimed, r.Adopted = max(0, r.Claimed-t.entry.Age), true
	return r
}

// claim renews the record. It always changes, which a running pass notices.
func (t *site) claim() error {
	r := t.currentRecord()
	r.Claimed = max(t.sys.Uptime(), r.Claimed+1)
	return t.slot.Write(r.encode())
}

// create writes the record first. Until the namespace has a name it ends with
// this process, so no crash leaves one that is not on record.
func (t *site) create(ctx context.Context) error {
	if t.taken() {
		return fs.ErrExist
	}
	if err := whileBusy(ctx, t.sys.Prepare); err != nil {
		return err
	}
	if t.entry.Kind == nsys.Placeholder {
		if err := t.sys.Unbind(t.name, nil); err != nil {
			return err
		}
	}
	ns, err := t.sys.New()
	if err != nil {
		return err
	}
	defer ns.Close()
	id, err := ns.ID()
	if err != nil {
		return err
	}
	if err = t.slot.Write(t.newRecord(id).encode()); err == nil {
		err = t.sys.Bind(t.name, ns)
	}
	if err != nil {
		if undo := t.slot.Write(nil); undo != nil {
			return multierror.Append(err, undo)
		}
	}
	return err
}

// borrowed reports whether an owned name leads to links that others rely on.
func (t *site) borrowed() (bool, error) {
	ns := t.entry.NS
	if vital, err := ns.Vital(); vital || err != nil || !t.adopted() {
		return vital, err
	}
	if aliased, err := ns.Aliased(); aliased || err != nil {
		return aliased, err
	}
	return ns.Occupied()
}

// remove deletes an owned namespace. The record goes last, so that the next
// pass finishes whatever a crash interrupts.
func (t *site) remove(ctx context.Context) error {
	borrowed, err := t.borrowed()
	if err != nil {
		return err
	}
	r := t.currentRecord()
	r.Deleting = true
	// The mark matters only if this is interrupted. A full disk must not stop a delete.
	_ = t.slot.Write(r.encode())
	if !borrowed {
		if err := t.entry.NS.FreeLinks(ctx); err != nil {
			return err
		}
	}
	return t.clear()
}

// clear drops the name, if it is still what was inspected, and the record.
func (t *site) clear() error {
	if t.entry.Kind != nsys.Absent {
		if err := t.sys.Unbind(t.name, t.entry.NS); err != nil {
			return err
		}
	}
	return t.slot.Write(nil)
}

// dropStaleRecord forgets a name of this owner's that something else has taken.
func (t *site) dropStaleRecord() error {
	if !t.ourRecord() || t.unreadable != nil {
		return nil
	}
	return t.slot.Write(nil)
}

// whileBusy polls for a lock, because a blocking flock cannot be cancelled.
func whileBusy(ctx context.Context, try func() error) error {
	pause := backoff.Policy{Base: 100 * time.Microsecond, Limit: 20 * time.Millisecond, Jitter: 0.5}
	for attempt := uint64(0); ; attempt++ {
		busy := try()
		if !errors.Is(busy, nsys.ErrBusy) {
			return busy
		}
		if err := sleep(ctx, pause.Delay(attempt)); err != nil {
			return fmt.Errorf("%w: %w", busy, err)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
