package cpuset

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// state is a partition as read from the hierarchy under its lock. Reading it
// visits every reservation, but no sharing task.
type state struct {
	p                   *Partition
	top, share, reserve *cgfs.Handle

	allowed, system Set            // allowed is the parent's online CPUs
	reserved        map[string]Set // by directory
	// unfinished are the reservations that have no CPUs, because the process that was making them died.
	unfinished []string
	pending    string // see cgfs.AttrPending
	// unreadable says why some reservations could not be read. Tasks can still be
	// removed then, but no CPU is known to be free.
	unreadable error

	poolExclusive Set                       // the reserve pool's cpuset.cpus.exclusive
	exclusive     map[string]exclusiveState // by directory
}

// locked calls f with the partition's lock, which is that of the reserve pool.
// It tries for the lock once even if ctx has ended.
func (p *Partition) locked(ctx context.Context, f func(*state) error) error {
	if err := errs.NeedContext(ctx); err != nil {
		return err
	}
	// The flock can only be polled for, so this process's goroutines queue on a channel first.
	select {
	case p.mutex <- struct{}{}:
	default:
		select {
		case p.mutex <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-p.mutex }()
	return p.reserve.Do(func(reserve *cgfs.Handle) error {
		if err := reserve.Lock(ctx); err != nil {
			return err
		}
		return p.top.Do(func(top *cgfs.Handle) error {
			return p.share.Do(func(share *cgfs.Handle) error {
				s := &state{p: p, top: top, share: share, reserve: reserve}
				if err := s.load(); err != nil {
					return err
				}
				return f(s)
			})
		})
	})
}

func (s *state) load() (err error) {
	defer func() { s.unreadable = errs.Join(s.unreadable, err) }()
	if s.allowed, err = effective(s.top); err != nil {
		return err
	}
	if s.system, err = attrSet(s.reserve, cgfs.AttrSystemCPUs); err != nil {
		return err
	}
	if s.pending, err = s.reserve.Attr(cgfs.AttrPending); err != nil {
		return err
	}
	if s.poolExclusive, err = readSet(s.reserve, exclusiveFile); ignore(err, fs.ErrNotExist) != nil {
		return err
	}
	hasPartitions := err == nil
	dirs, err := s.reserve.Children()
	if err != nil {
		return err
	}
	s.reserved, s.exclusive, s.unfinished, s.unreadable = map[string]Set{}, map[string]exclusiveState{}, nil, nil
	for _, dir := range dirs {
		err := s.inReservation(dir, func(h *cgfs.Handle) error { return s.loadReservation(dir, h, hasPartitions) })
		if isShortage(err) {
			return err
		}
		s.unreadable = errs.Join(s.unreadable, err)
	}
	return nil
}

func (s *state) loadReservation(dir string, h *cgfs.Handle, hasPartitions bool) error {
	cpus, err := reservedCPUs(h)
	if err != nil {
		return err
	}
	if hasPartitions {
		e, ok, err := readExclusiveState(h)
		if err != nil {
			return err
		}
		// The kernel leaves exclusive CPUs out of the parent's effective ones.
		if s.allowed = s.allowed.Union(e.held); ok && !cpus.IsEmpty() {
			s.exclusive[dir] = e
		}
	}
	if cpus.IsEmpty() {
		s.unfinished = append(s.unfinished, dir)
	} else {
		s.reserved[dir] = cpus
	}
	return nil
}

// inReservation calls f with a reservation's cpuset, unless that has been removed.
func (s *state) inReservation(dir string, f func(*cgfs.Handle) error) error {
	h, err := s.reserve.Child(dir)
	if err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	defer h.Close()
	return ignore(f(h), cgfs.ErrGone)
}

// reservedCPUs returns a reservation's CPUs, online or not.
func reservedCPUs(h *cgfs.Handle) (Set, error) {
	cpus, err := readSet(h, cpusFile)
	if err != nil || h.V2() {
		return cpus, err
	}
	recorded, err := attrSet(h, cgfs.AttrCPUs)
	return cpus.Union(recorded), err
}

func attrSet(h *cgfs.Handle, name string) (Set, error) {
	text, err := h.Attr(name)
	if err != nil {
		return Set{}, err
	}
	s, err := Parse(text)
	if err != nil {
		return Set{}, fmt.Errorf("read attribute %s of %s: %w", name, h.Dir(), err)
	}
	return s, nil
}

// taken reports whether dir is in any place where a task's cgroups would go.
func (s *state) taken(dir string) (bool, error) {
	rest := s.p.rest.Nodes()
	places := []*cgfs.Handle{s.reserve, s.share}
	if len(rest) > 0 {
		places = append(places, s.top)
	}
	for _, h := range places {
		if found, err := h.Exists(dir); found || err != nil {
			return found, err
		}
	}
	for _, n := range rest {
		if found, err := has(n, dir); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

func (s *state) usable() Set { return s.allowed.Difference(s.system) }

// unreserved returns those of cpus that no task holds.
func (s *state) unreserved(cpus Set) Set {
	for _, held := range s.reserved {
		cpus = cpus.Difference(held)
	}
	return cpus
}

// shared returns what the shared pool should have.
func (s *state) shared() Set { return s.unreserved(s.usable()) }

// canTake checks that cpus are not reserved, and would leave one of from to share.
func (s *state) canTake(cpus, from Set) error {
	for _, dir := range slices.Sorted(maps.Keys(s.reserved)) {
		if held := s.reserved[dir]; held.Overlaps(cpus) {
			return &ReservedError{Holder: strings.TrimSuffix(dir, s.p.layout.suffix), CPUs: held.Intersection(cpus)}
		}
	}
	if s.unreserved(from).IsSubsetOf(cpus) {
		return ErrLastShared
	}
	return nil
}

func (s *state) canReserve(cpus Set) error {
	if cpus.IsEmpty() {
		return errs.Invalidf("no CPUs were given")
	}
	if outside := cpus.Difference(s.allowed); !outside.IsEmpty() {
		return fmt.Errorf("%w: %s (the parent has %s)", ErrNotAllowed, outside, s.allowed)
	}
	if kept := cpus.Intersection(s.system); !kept.IsEmpty() {
		return fmt.Errorf("%w: %s (kept for the system)", ErrNotAllowed, kept)
	}
	if err := s.canTake(cpus, s.usable()); err != nil || s.p.kind == "" {
		return err
	}
	_, err := s.exclusiveAllowed(cpus)
	return err
}

// sync makes the pools agree with the reservations. The reserve pool only bounds
// its children, so it has every usable CPU and seldom changes.
func (s *state) sync() error {
	if s.unreadable != nil {
		return s.unreadable
	}
	if err := s.releaseExclusive(); err != nil {
		return err
	}
	bound := s.usable()
	if s.reserve.V2() {
		// Keep reserved CPUs that are offline, so that the kernel gives them back to their
		// tasks when they come online.
		for _, held := range s.reserved {
			bound = bound.Union(held)
		}
	}
	if err := update(s.reserve, cpusFile, bound); err != nil {
		return err
	}
	return update(s.share, cpusFile, s.shared())
}

func (s *state) repair() error { return errs.Join(s.removeUnfinished(), s.sync()) }
