package cgroupslib

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Skipped is a limit that cannot be enforced, or not in full.
type Skipped struct {
	// Field is the name of a field of [Limits].
	Field string
	// Err says why, and matches [ErrUnavailable]. To store it, use String.
	Err error
}

// String returns the field and the reason.
func (s Skipped) String() string { return fmt.Sprintf("%s: %v", s.Field, s.Err) }

// Enforceable is the explicit choice of best effort. It returns those of the
// limits that a child of g can have, and why it cannot have the others. A bad
// value is still an error. A nil Group can enforce nothing, so a driver that
// could not claim a parent needs no other code.
//
// Of IOMax it leaves out only the devices that are missing or are not whole disks,
// and of Files only those that a child lacks.
// On v1 it leaves out a CPUQuota above an ancestor's, which then bounds the child.
//
// A limit that holds only in part is kept, and is reported too: a MemoryMin or MemoryLow
// beneath a foreign ancestor that has less, and for [Group.Settable] a v1 MemoryMax that
// leaves out the group's children. Create and Set accept those.
//
// Where g itself does not show what a child can do, as at the root, it makes a child
// and removes it again.
func (g *Group) Enforceable(limits Limits) (Limits, []Skipped, error) {
	return g.enforceable(limits, checkChild, checkChildFile)
}

// Settable is [Group.Enforceable] for [Group.Set]: it returns those of the limits that
// g itself can be given, as when a scheduler has made the group. It cannot see the
// quota of an ancestor outside the caller's container.
func (g *Group) Settable(limits Limits) (Limits, []Skipped, error) {
	return g.enforceable(limits, checkOwn, checkOwnFile)
}

// A check returns an ErrUnavailable if one limit cannot be had.
type check func(*cgfs.Group, *knob, Limits) error

// A fileCheck is a check of one entry of Limits.Files.
type fileCheck func(g *cgfs.Group, file, value string) error

func (g *Group) enforceable(limits Limits, check check, checkFile fileCheck) (Limits, []Skipped, error) {
	if err := limits.withoutMissingPaths().Validate(); err != nil {
		return Limits{}, nil, g.seam().Wrap("check limits for", err)
	}
	if len(g.seam().Nodes()) == 0 {
		none := cgfs.Unavailablef("the task has no cgroup")
		check = func(*cgfs.Group, *knob, Limits) error { return none }
		checkFile = func(*cgfs.Group, string, string) error { return none }
	}
	var skipped []Skipped
	var err error
	if limits.Files, err = enforceableFiles(g.seam(), limits, checkFile); unavailable(err) {
		skipped = append(skipped, Skipped{Field: "Files", Err: err})
	} else if err != nil {
		return Limits{}, nil, g.seam().Wrap("check limits for", err)
	}
	for _, k := range limits.knobs() {
		var err error
		if k.field == "IOMax" {
			limits.IOMax, err = enforceableDisks(g.seam(), k, limits.IOMax, check)
		} else if err = check(g.seam(), k, limits); unavailable(err) && !errors.As(err, new(partialError)) {
			if k.holdsAnyway(g.seam(), limits) {
				err = nil
			}
			k.clear(&limits)
		}
		if unavailable(err) {
			skipped = append(skipped, Skipped{Field: k.field, Err: err})
		} else if err != nil {
			return Limits{}, nil, g.seam().Wrap("check limits for", err)
		}
	}
	return limits, skipped, nil
}

// withoutMissingPaths keeps a disk that is not there from counting as a bad value.
func (l Limits) withoutMissingPaths() Limits {
	l.IOMax = slices.Clone(l.IOMax)
	for i, m := range l.IOMax {
		if _, err := deviceNumbers(m.Device); errors.Is(err, fs.ErrNotExist) {
			l.IOMax[i].Device = "0:0"
		}
	}
	return l
}

// enforceableFiles returns the files that can be set, and why the others cannot.
func enforceableFiles(g *cgfs.Group, l Limits, check fileCheck) (kept map[string]string, _ error) {
	var reasons []error
	kept = maps.Clone(l.Files)
	for _, file := range l.fileNames() {
		if err := check(g, file, l.Files[file]); unavailable(err) {
			reasons = append(reasons, fmt.Errorf("%s: %w", file, err))
			delete(kept, file)
		} else if err != nil {
			return nil, err
		}
	}
	if len(kept) == 0 {
		kept = nil
	}
	return kept, errs.Join(reasons...)
}

// enforceableDisks returns the disks that can be limited, and why the others cannot.
func enforceableDisks(g *cgfs.Group, k *knob, disks []IOMax, check check) (kept []IOMax, _ error) {
	var reasons []error
	for _, m := range disks {
		switch err := check(g, k, Limits{IOMax: []IOMax{m}}); {
		case err == nil:
			kept = append(kept, m)
		case unavailable(err):
			reasons = append(reasons, fmt.Errorf("%s: %w", m.Device, err))
		default:
			return nil, err
		}
	}
	return kept, errs.Join(reasons...)
}

// checkOwn checks that g could be given one limit.
func checkOwn(g *cgfs.Group, k *knob, limits Limits) error {
	h, err := openOwn(g, k.controller)
	if err != nil {
		return err
	}
	defer h.Close()
	file, err := k.find(h, limits)
	if err != nil {
		return err
	}
	if err := canWrite(h, file); err != nil {
		return err
	}
	switch {
	case k.field == "CPUWeight":
		return checkNotIdle(h, limits)
	case k.field == "SwapMax":
		return checkSwap(h, limits)
	case k.protects(h.Node):
		return checkOwnProtection(h.Node, k.v2, protectionOf(k, limits))
	case k.field == "MemoryMax" && !h.V2() && limits.MemoryMax.finite():
		return checkCoversChildrenV1(h)
	case k.field == "Swappiness" && !h.V2() && *limits.Swappiness > oldMaxSwappiness:
		return checkChild(g, k, limits)
	case k.field == "MemoryLow" && !h.V2():
		return checkChild(g, k, limits)
	case k.field == "IOMax":
		return checkDisk(h, limits.IOMax[0].Device)
	case k.field == "CPUQuota" && !h.V2() && h.Path != "/":
		var own Limits
		parent, err := h.Parent()
		if err = errs.Join(err, readCPU(h, &own)); err == nil {
			_, err = checkQuotaV1(parent, limits.CPUQuota, cmp.Or(limits.CPUPeriod, own.CPUPeriod))
		}
		return err
	}
	return nil
}

// canWrite returns an ErrUnavailable if the caller may not write a file.
func canWrite(h *cgfs.Handle, file string) error {
	err := h.CanWrite(file)
	if cgfs.Denied(err) {
		return errs.Mark(err, ErrUnavailable)
	}
	return err
}

// probeName returns a name for a child that is made only to be looked at.
func probeName() string { return "corral-probe-" + rand.Text() }

// checkChild checks that a new child of g could have one limit.
func checkChild(g *cgfs.Group, k *knob, limits Limits) error {
	if err := canPassOn(g, k.controller); err != nil {
		return err
	}
	n, err := g.Node(k.controller)
	if err != nil {
		return err
	}
	if k.field == "CPUWeight" {
		if err := checkNotIdle(nil, limits); err != nil {
			return err
		}
	}
	if k.field == "SwapMax" && !n.V2() && limits.SwapMax.finite() && !limits.MemoryMax.finite() {
		return errSwapNeedsMemory
	}
	err = n.Do(func(h *cgfs.Handle) error {
		_, err := k.find(h, limits)
		if err != nil && (!unavailable(err) || !h.IsRoot()) {
			return err
		}
		trial, failure := trialOf(n, k, limits)
		if failure != nil || err == nil && trial == nil {
			return failure
		}
		probe, err := makeChild(n, probeName(), k.controller)
		if err != nil {
			return err
		}
		defer probe.Close()
		if _, err = k.find(probe, limits); err == nil && trial != nil {
			err = trial(&change{ctx: context.Background()}, probe)
		}
		return errs.Join(err, discard(g.Host(), []cgfs.Node{probe.Node}))
	})
	if err == nil && k.protects(n) {
		return checkChildProtection(n, k.v2, protectionOf(k, limits))
	}
	return err
}

// trialOf returns what to try on a child of n, if having the file does not settle it.
func trialOf(n cgfs.Node, k *knob, l Limits) (func(*change, *cgfs.Handle) error, error) {
	switch {
	case k.field == "IOMax":
		return func(_ *change, h *cgfs.Handle) error { return checkDisk(h, l.IOMax[0].Device) }, nil
	case k.field == "MemoryLow" && !n.V2(): // some kernels ignore it
		return func(c *change, h *cgfs.Handle) error { return writeSoftV1(c, h, l.MemoryLow) }, nil
	case k.field == "Swappiness" && !n.V2() && *l.Swappiness > oldMaxSwappiness:
		return func(c *change, h *cgfs.Handle) error { return putSwappiness(c, h, *l.Swappiness) }, nil
	case k.field == "CPUQuota" && !n.V2():
		if known, err := checkQuotaV1(n, l.CPUQuota, cmp.Or(l.CPUPeriod, defaultPeriod)); known || err != nil {
			return nil, err
		}
		return func(c *change, h *cgfs.Handle) error {
			err := writeBandwidth(c, h, Limits{CPUQuota: l.CPUQuota, CPUPeriod: l.CPUPeriod})
			if errors.Is(err, syscall.EINVAL) {
				return cgfs.Unavailablef("on v1 a quota cannot be above a limited ancestor's, and one outside %s has less", n.Hierarchy.Mount)
			}
			// For a while after its removal, the quota would still bind the ancestors.
			return errs.Join(err, c.rollBack(0))
		}, nil
	}
	return nil, nil
}
