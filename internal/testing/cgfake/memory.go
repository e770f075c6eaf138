package cgfake

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Usage is what a cgroup uses by itself.
type Usage struct {
	User, System     time.Duration
	Anon, File, Swap uint64
}

func (c *cgroup) total() (sum Usage) {
	for _, each := range c.subtree() {
		u := each.usage
		sum = Usage{sum.User + u.User, sum.System + u.System, sum.Anon + u.Anon, sum.File + u.File, sum.Swap + u.Swap}
	}
	return sum
}

func (c *cgroup) memory() uint64 {
	u := c.total()
	return u.Anon + u.File
}

const (
	limitV1 = "memory.limit_in_bytes"
	bothV1  = "memory.memsw.limit_in_bytes"
	usageV1 = "memory.usage_in_bytes"
	oomV1   = "memory.oom_control"
)

func addMemory() {
	const m = cgfs.Memory
	page := uint64(os.Getpagesize())
	current := func(c *cgroup) string { return fmt.Sprint(c.memory()) }
	peak := func(c *cgroup) string { return fmt.Sprint(c.peak) }

	unlimited := func(page uint64) string { return fmt.Sprint(math.MaxInt64 / page * page) }
	filesV1[limitV1] = &control{m, everywhere, unlimited(page), nil, bytesIn(page, checkLimitV1)}
	filesV1[bothV1] = &control{m, everywhere, unlimited(page), nil, bytesIn(page, checkLimitV1)}
	filesV1["memory.soft_limit_in_bytes"] = &control{m, everywhere, unlimited(page), nil, bytesIn(page, nil)}
	filesV1["memory.swappiness"] = &control{m, everywhere, "60", nil, number(0, 200, syscall.EINVAL)}
	filesV1["memory.memsw.usage_in_bytes"] = &control{controller: m, read: func(c *cgroup) string { return fmt.Sprint(c.memory() + c.total().Swap) }}
	filesV1[usageV1] = &control{controller: m, read: current}
	filesV1["memory.max_usage_in_bytes"] = &control{controller: m, read: peak}
	filesV1["memory.stat"] = &control{controller: m, read: func(c *cgroup) string {
		u := c.total()
		return fmt.Sprintf("total_cache %d\ntotal_rss %d\ntotal_swap %d\ntotal_inactive_file %[1]d", u.File, u.Anon, u.Swap)
	}}
	filesV1[oomV1] = &control{controller: m, read: func(c *cgroup) string {
		return fmt.Sprintf("oom_kill_disable 0\nunder_oom 0\noom_kill %d", c.events["oom_kill"])
	}}

	for name, initial := range map[string]string{"memory.min": "0", "memory.low": "0", "memory.high": "max", "memory.swap.max": "max", "memory.swap.high": "max", "memory.zswap.max": "max"} {
		filesV2[name] = &control{m, belowRoot, initial, nil, bytesIn(page, nil)}
	}
	filesV2["memory.max"] = &control{m, belowRoot, "max", nil, bytesIn(page, func(c *cgroup, _ string, limit uint64) error {
		if !c.reclaimTo(limit) {
			c.oomKill(c, nil)
		}
		return nil
	})}
	filesV2["memory.reclaim"] = &control{controller: m, write: func(c *cgroup, _, value string) error {
		n, _ := cgfs.ParseUint([]byte(value))
		if used := c.memory(); !c.reclaimTo(used - min(n, used)) {
			return syscall.EAGAIN
		}
		return nil
	}}
	filesV2["memory.oom.group"] = &control{m, belowRoot, "0", nil, number(0, 1, syscall.EINVAL)}
	filesV2["memory.current"] = &control{m, belowRoot, "", current, nil}
	filesV2["memory.peak"] = &control{m, belowRoot, "", peak, nil}
	filesV2["memory.swap.current"] = &control{m, belowRoot, "", func(c *cgroup) string { return fmt.Sprint(c.total().Swap) }, nil}
	filesV2["memory.stat"] = &control{controller: m, read: func(c *cgroup) string {
		u := c.total()
		return fmt.Sprintf("anon %d\nfile %d\ninactive_file %[2]d\nactive_file 0", u.Anon, u.File)
	}}
	events := func(n map[string]uint64) string {
		return fmt.Sprintf("low 0\nhigh %d\nmax %d\noom %[2]d\noom_kill %d", n["high"], n["oom"], n["oom_kill"])
	}
	filesV2["memory.events"] = &control{m, belowRoot, "", func(c *cgroup) string { return events(c.subtreeEvents) }, nil}
	filesV2["memory.events.local"] = &control{m, belowRoot, "", func(c *cgroup) string { return events(c.events) }, nil}

	const hugePage = 2 << 20
	filesV1["hugetlb.2MB.limit_in_bytes"] = &control{cgfs.HugeTLB, everywhere, unlimited(hugePage), nil, bytesIn(hugePage, nil)}
	filesV2["hugetlb.2MB.max"] = &control{cgfs.HugeTLB, belowRoot, "max", nil, bytesIn(hugePage, nil)}
	filesV1["hugetlb.2MB.rsvd.limit_in_bytes"], filesV2["hugetlb.2MB.rsvd.max"] = filesV1["hugetlb.2MB.limit_in_bytes"], filesV2["hugetlb.2MB.max"]
}

// bytesIn stores an amount in whole pages, if check allows it.
func bytesIn(page uint64, check func(c *cgroup, name string, n uint64) error) writer {
	return func(c *cgroup, name, value string) error {
		n, ok := cgfs.ParseUint([]byte(value))
		if value == pick(c.k.V2, "max", "-1") {
			n = math.MaxInt64
		} else if !ok || c.parent == nil {
			return syscall.EINVAL
		}
		most := math.MaxInt64 / page * page
		n = min(n/page*page, most)
		if check != nil {
			if err := check(c, name, n); err != nil {
				return err
			}
		}
		c.values[name] = pick(c.k.V2 && n == most, "max", fmt.Sprint(n))
		return nil
	}
}

// amount reads a limit; none is the largest.
func (c *cgroup) amount(name string) uint64 {
	n, err := strconv.ParseUint(c.get(name), 10, 64)
	if err != nil {
		return math.MaxUint64
	}
	return n
}

func checkLimitV1(c *cgroup, name string, n uint64) error {
	if name == limitV1 && n > c.amount(bothV1) || name == bothV1 && n < c.amount(limitV1) {
		return syscall.EINVAL
	}
	if swap := c.total().Swap; name == bothV1 {
		if n < swap {
			return syscall.EBUSY
		}
		n -= swap
	}
	if !c.reclaimTo(n) {
		return syscall.EBUSY
	}
	return nil
}

// reclaimTo drops the file cache if the cgroup is above limit, and reports whether it then fits.
func (c *cgroup) reclaimTo(limit uint64) bool {
	if c.memory() > limit {
		for _, each := range c.subtree() {
			u := each.usage
			u.File = 0
			each.setUsage(u)
		}
	}
	return c.memory() <= limit
}

func (c *cgroup) event(name string) {
	c.events[name]++
	c.changed("memory.events.local")
	for each := range c.lineage {
		each.subtreeEvents[name]++
		each.changed("memory.events")
	}
}

func (c *cgroup) setUsage(u Usage) {
	before := map[*cgroup]uint64{}
	for each := range c.lineage {
		before[each] = each.memory()
	}
	c.usage = u
	for each, was := range before {
		now := each.memory()
		each.peak = max(each.peak, now)
		if now > was && now > each.amount("memory.high") {
			each.event("high")
		}
		for w := range each.watches {
			if w.file == usageV1 && (was >= w.threshold) != (now >= w.threshold) {
				w.fire()
			}
		}
	}
}

// oomKill kills the victim, or if that is nil the oldest process beneath c, because limited has
// hit its limit or, if that is nil, the machine has run out. With no process it only counts.
func (c *cgroup) oomKill(limited *cgroup, victim *task) {
	if limited != nil {
		limited.event("oom")
		for _, each := range limited.subtree() {
			for w := range each.watches {
				if w.event && w.file == oomV1 {
					w.fire()
				}
			}
		}
	}
	victims := c.members(true)
	if c.get("memory.oom.group") != "1" {
		if victims = victims[:min(len(victims), 1)]; victim != nil {
			victims[0] = victim
		}
	}
	if len(victims) == 0 {
		c.event("oom_kill")
	}
	// As in the kernel, the count comes before the signal.
	for _, t := range victims {
		t.memoryCgroup().event("oom_kill")
		c.k.signal(t, syscall.SIGKILL)
	}
	for wake := range c.k.onOOM {
		(*wake)()
	}
}

// SetUsage sets what the group itself uses.
func (k *Kernel) SetUsage(g *cgfs.Group, u Usage) error {
	return k.eachCgroup(g, func(c *cgroup) { c.setUsage(u) })
}

// OOMKill kills in g for the limit of limited, which is g or above it, or for the
// whole machine if that is nil.
func (k *Kernel) OOMKill(g, limited *cgfs.Group) error {
	h, err := g.Open(cgfs.Memory)
	if err != nil {
		return err
	}
	h.Close()
	defer k.lock()()
	c, err := k.resolve(h.Node)
	if err != nil {
		return err
	}
	var above *cgroup
	if limited != nil {
		n, err := limited.Node(cgfs.Memory)
		if err != nil {
			return err
		}
		if above, err = k.resolve(n); err != nil {
			return err
		} else if !c.within(above) {
			return errs.Invalidf("%s is not above %s", limited, g)
		}
	}
	c.oomKill(above, nil)
	return nil
}

// eachCgroup calls f, locked, for the group's cgroups that are not shared.
func (k *Kernel) eachCgroup(g *cgfs.Group, f func(*cgroup)) error {
	if _, err := g.Primary(); err != nil {
		return err
	}
	defer k.lock()()
	for _, n := range g.Nodes() {
		c, err := k.resolve(n)
		if err != nil {
			return err
		}
		if !n.Shared {
			f(c)
		}
	}
	return nil
}
