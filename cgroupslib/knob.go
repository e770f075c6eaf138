package cgroupslib

import (
	"slices"
	"strings"
	"time"

	"github.com/corral/corral/internal/cgfs"
)

// A knob ties a field of Limits to the files that enforce it.
type knob struct {
	field      string
	controller cgfs.Controller
	// v1 and v2 list the files of which a cgroup must have one, separated by
	// spaces. They are empty where that version has no such limit.
	v1, v2 string
	isSet  func(*Limits) bool
	clear  func(*Limits)
	// asksNothing, if not nil, reports whether the value asks for nothing.
	asksNothing func(*Limits) bool
}

func knobOf[T comparable](field string, c cgfs.Controller, v1, v2 string, get func(*Limits) *T, asksNothing func(T) bool) *knob {
	var zero T
	k := &knob{
		field: field, controller: c, v1: v1, v2: v2,
		isSet: func(l *Limits) bool { return *get(l) != zero },
		clear: func(l *Limits) { *get(l) = zero },
	}
	if asksNothing != nil {
		k.asksNothing = func(l *Limits) bool { return asksNothing(*get(l)) }
	}
	return k
}

func isUnlimited(l Limit) bool { return !l.finite() }
func isZero(l Limit) bool      { return l.n == 0 }

func pointsToZero[T comparable](p *T) bool {
	var zero T
	return *p == zero
}

// knobs returns those of the fields that are set.
func (l Limits) knobs() []*knob {
	return slices.DeleteFunc(slices.Clone(allKnobs), func(k *knob) bool { return !k.isSet(&l) })
}

// find returns a file of the cgroup that enforces the limit, or an ErrUnavailable.
func (k *knob) find(h *cgfs.Handle, l Limits) (string, error) {
	files, version := k.v1, "v1"
	if h.V2() {
		files, version = k.v2, "v2"
	}
	switch {
	case k.controller == cgfs.HugeTLB:
		return findHugeTLB(h, l)
	case k.field == "Swappiness" && h.V2() && *l.Swappiness == 0:
		files = "memory.swap.max"
	case files == "":
		return "", cgfs.Unavailablef("cgroup %s has no such limit", version)
	}
	for file := range strings.FieldsSeq(files) {
		if has, err := h.Exists(file); has || err != nil {
			return file, err
		}
	}
	return "", lacks(h, files)
}

func lacks(h *cgfs.Handle, files string) error {
	if !h.Raw.Alive() {
		return ErrGone
	}
	return cgfs.Unavailablef("%s has no %s: it is a root, or the kernel is too old or was built or booted without it", h.Dir(), strings.Join(strings.Fields(files), " or "))
}

// holdsAnyway reports whether a limit that cannot be enforced holds all the same.
func (k *knob) holdsAnyway(g *cgfs.Group, l Limits) bool {
	swapOff := k.field == "SwapMax" && isZero(l.SwapMax) || k.field == "Swappiness" && *l.Swappiness == 0
	if swapOff && len(g.Nodes()) > 0 {
		swap, err := g.Nodes()[0].Hierarchy.FS.HasSwap()
		return err == nil && !swap
	}
	return k.asksNothing != nil && k.asksNothing(&l)
}

// allKnobs has MemoryMax before SwapMax, which on v1 depends on it.
var allKnobs = []*knob{
	knobOf("CPUWeight", cgfs.CPU, "cpu.shares", "cpu.weight", func(l *Limits) *CPUWeight { return &l.CPUWeight }, nil),
	knobOf("CPUQuota", cgfs.CPU, "cpu.cfs_quota_us", "cpu.max", func(l *Limits) *time.Duration { return &l.CPUQuota },
		func(d time.Duration) bool { return d == Unlimited }),
	knobOf("CPUPeriod", cgfs.CPU, "cpu.cfs_period_us", "cpu.max", func(l *Limits) *time.Duration { return &l.CPUPeriod }, nil),
	knobOf("CPUBurst", cgfs.CPU, "cpu.cfs_burst_us", "cpu.max.burst", func(l *Limits) **time.Duration { return &l.CPUBurst }, pointsToZero),
	knobOf("MemoryMax", cgfs.Memory, "memory.limit_in_bytes", "memory.max", func(l *Limits) *Limit { return &l.MemoryMax }, isUnlimited),
	knobOf("MemoryHigh", cgfs.Memory, "", "memory.high", func(l *Limits) *Limit { return &l.MemoryHigh }, isUnlimited),
	knobOf("MemoryLow", cgfs.Memory, "memory.soft_limit_in_bytes", "memory.low", func(l *Limits) *Limit { return &l.MemoryLow }, isZero),
	knobOf("MemoryMin", cgfs.Memory, "", "memory.min", func(l *Limits) *Limit { return &l.MemoryMin }, isZero),
	knobOf("SwapMax", cgfs.Memory, "memory.memsw.limit_in_bytes", "memory.swap.max", func(l *Limits) *Limit { return &l.SwapMax }, isUnlimited),
	knobOf("Swappiness", cgfs.Memory, "memory.swappiness", "", func(l *Limits) **int { return &l.Swappiness }, nil),
	knobOf("OOMGroup", cgfs.Memory, "", "memory.oom.group", func(l *Limits) **bool { return &l.OOMGroup }, pointsToZero),
	knobOf("PidsMax", cgfs.Pids, "pids.max", "pids.max", func(l *Limits) *Limit { return &l.PidsMax }, isUnlimited),
	knobOf("IOWeight", cgfs.IO, "blkio.bfq.weight", "io.weight io.bfq.weight", func(l *Limits) *int64 { return &l.IOWeight }, nil),
	{
		field: "IOMax", controller: cgfs.IO, v1: "blkio.throttle.read_bps_device", v2: "io.max",
		isSet: func(l *Limits) bool { return len(l.IOMax) > 0 },
		clear: func(l *Limits) { l.IOMax = nil },
	},
	{
		field: "HugeTLB", controller: cgfs.HugeTLB,
		isSet: func(l *Limits) bool { return len(l.HugeTLB) > 0 },
		clear: func(l *Limits) { l.HugeTLB = nil },
	},
}
