package cgroupslib

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// defaultPeriod is that of a new cgroup.
const defaultPeriod = 100 * time.Millisecond

func readCPU(h *cgfs.Handle, l *Limits) error {
	r := reader{h: h}
	var quota, period Limit
	if h.V2() {
		l.CPUWeight = Weight(r.limit("cpu.weight").n)
		q, p, _ := strings.Cut(r.text("cpu.max"), " ")
		quota, period = r.parse("cpu.max", q), r.parse("cpu.max", p)
	} else {
		l.CPUWeight = Shares(r.limit("cpu.shares").n)
		quota, period = r.limit("cpu.cfs_quota_us"), r.limit("cpu.cfs_period_us")
	}
	l.CPUQuota, l.CPUPeriod = fromMicros(quota.n), fromMicros(period.n)
	if burst := r.limit(burstFile(h)); burst.set {
		l.CPUBurst = new(fromMicros(burst.n))
	}
	return r.err
}

func burstFile(h *cgfs.Handle) string {
	if h.V2() {
		return "cpu.max.burst"
	}
	return "cpu.cfs_burst_us"
}

func fromMicros(n int64) time.Duration {
	if n < 0 {
		return Unlimited
	}
	return time.Duration(n) * time.Microsecond
}

// micros spells a time as v1 does.
func micros(d time.Duration) string {
	if d == Unlimited {
		return "-1"
	}
	return itoa(d.Microseconds())
}

func writeCPU(c *change, h *cgfs.Handle, l Limits) error {
	// This goes first, because it can still refuse the values.
	if l.CPUQuota != 0 || l.CPUPeriod != 0 || l.CPUBurst != nil {
		if err := writeBandwidth(c, h, l); err != nil {
			return err
		}
	}
	if l.CPUWeight == (CPUWeight{}) {
		return nil
	}
	weight := l.CPUWeight.shares
	if h.V2() {
		weight = l.CPUWeight.weight
	}
	err := c.put(h, weightFile(h), itoa(weight))
	if errors.Is(err, syscall.EINVAL) {
		if idle := checkNotIdle(h, l); idle != nil {
			return fmt.Errorf("CPUWeight: %w", idle)
		}
	}
	return err
}

func weightFile(h *cgfs.Handle) string {
	if h.V2() {
		return "cpu.weight"
	}
	return "cpu.shares"
}

const idleFile = "cpu.idle"

// checkNotIdle refuses a weight for a group that is idle once l.Files is written.
// A nil h stands for a new group.
func checkNotIdle(h *cgfs.Handle, l Limits) error {
	r := reader{h: h}
	idle, ok := l.Files[idleFile]
	if !ok && h != nil {
		idle = r.text(idleFile)
	}
	if strings.TrimSpace(idle) == "1" {
		return cgfs.Unavailablef("a group has no weight while its %s is 1", idleFile)
	}
	return r.err
}

// writeBandwidth keeps the burst within the quota after every write.
func writeBandwidth(c *change, h *cgfs.Handle, l Limits) error {
	var old Limits
	if err := readCPU(h, &old); err != nil {
		return err
	}
	quota, period := cmp.Or(l.CPUQuota, old.CPUQuota), cmp.Or(l.CPUPeriod, old.CPUPeriod)
	oldBurst := *cmp.Or(old.CPUBurst, new(time.Duration))
	burst := *cmp.Or(l.CPUBurst, &oldBurst)
	var v validator
	if v.burst(burst, quota); v != nil {
		return v[0]
	}

	between := min(burst, oldBurst)
	if err := c.replace(h, burstFile(h), micros(oldBurst), micros(between)); err != nil {
		return err
	}
	var err error
	if h.V2() {
		err = c.put(h, "cpu.max", strings.Replace(micros(quota), "-1", "max", 1)+" "+micros(period))
	} else {
		err = writeQuotaV1(c, h, quota, period, old.CPUPeriod)
	}
	if err != nil {
		return err
	}
	return c.replace(h, burstFile(h), micros(between), micros(burst))
}

// writeQuotaV1 has to pass the kernel's check after each write: quota over period
// is at most a limited ancestor's, and at least a limited descendant's.
func writeQuotaV1(c *change, h *cgfs.Handle, quota, period, oldPeriod time.Duration) error {
	type step struct {
		file  string
		value time.Duration
	}
	q, p := step{"cpu.cfs_quota_us", quota}, step{"cpu.cfs_period_us", period}
	direct := []step{q, p} // in this order, the ratio after the first write is below the old and the new one
	if period > oldPeriod {
		direct = []step{p, q}
	}
	// Where a descendant blocks that, the group is unlimited for a moment.
	var err error
	for _, steps := range [][]step{direct, {{q.file, Unlimited}, p, q}} {
		mark := len(c.undo)
		for _, s := range steps {
			if err = c.put(h, s.file, micros(s.value)); err != nil {
				break
			}
		}
		if !errors.Is(err, syscall.EINVAL) {
			return err
		}
		if undo := c.rollBack(mark); undo != nil {
			return errs.Join(err, undo)
		}
		if period == oldPeriod {
			break
		}
	}
	return errs.Mark(fmt.Errorf("CPUQuota is %v per %v: on v1 that must not be above a limited ancestor's, or below a limited descendant's: %w", quota, period, err), fs.ErrInvalid)
}

// checkQuotaV1 returns an ErrUnavailable if no child of n may have a quota. The
// answer is not known if a limited ancestor could be out of sight.
func checkQuotaV1(n cgfs.Node, quota, period time.Duration) (known bool, err error) {
	if quota == Unlimited {
		return true, nil
	}
	// The kernel compares in fixed point.
	cores := func(quota, period time.Duration) uint64 {
		return uint64(quota.Microseconds()) << 20 / uint64(max(period.Microseconds(), 1))
	}
	for ; err == nil; n, err = n.Parent() {
		var above Limits
		err := n.Do(func(h *cgfs.Handle) error {
			known = h.IsRoot()
			return readCPU(h, &above)
		})
		switch {
		case err != nil:
			return false, err
		case above.CPUQuota > 0 && cores(quota, period) > cores(above.CPUQuota, above.CPUPeriod):
			return true, cgfs.Unavailablef("on v1 a quota cannot be above a limited ancestor's, and %s has %v per %v", n.Dir(), above.CPUQuota, above.CPUPeriod)
		case above.CPUQuota > 0: // the nearest is the tightest
			return true, nil
		case n.Path == "/":
			return known, nil
		}
	}
	return false, err
}
