package cgfake

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
)

// The names under which both versions keep their bandwidth, in microseconds.
const (
	quotaFile  = "cpu.cfs_quota_us"
	periodFile = "cpu.cfs_period_us"
	burstFile  = "cpu.cfs_burst_us"
)

func addCPU() {
	const tick = 10 * time.Millisecond
	const idle = "nr_periods 0\nnr_throttled 0\nthrottled_"
	filesV1["cpu.shares"] = &control{cgfs.CPU, everywhere, "1024", nil, func(c *cgroup, name, value string) error {
		n, ok := cgfs.ParseUint([]byte(value))
		if !ok || c.parent == nil || c.idle() {
			return syscall.EINVAL
		}
		c.values[name] = fmt.Sprint(min(max(n, 2), 262144))
		return nil
	}}
	for name, initial := range map[string]string{quotaFile: "-1", periodFile: "100000", burstFile: "0"} {
		filesV1[name] = &control{cgfs.CPU, everywhere, initial, nil, func(c *cgroup, name, value string) error {
			return c.setBandwidth(map[string]string{name: value})
		}}
	}
	filesV1["cpu.stat"] = &control{controller: cgfs.CPU, initial: idle + "time 0"}
	filesV1["cpuacct.usage"] = &control{controller: cgfs.CPUAcct, read: func(c *cgroup) string {
		u := c.total()
		return fmt.Sprint(int64(u.User + u.System))
	}}
	filesV1["cpuacct.stat"] = &control{controller: cgfs.CPUAcct, read: func(c *cgroup) string {
		u := c.total()
		return fmt.Sprintf("user %d\nsystem %d", u.User/tick, u.System/tick)
	}}

	filesV2["cpu.weight"] = &control{cgfs.CPU, belowRoot, "100", nil, func(c *cgroup, name, value string) error {
		if c.idle() {
			return syscall.EINVAL
		}
		return number(1, 10000, syscall.ERANGE)(c, name, value)
	}}
	filesV1["cpu.idle"] = &control{cgfs.CPU, belowRoot, "0", nil, writeIdle}
	filesV2["cpu.idle"] = filesV1["cpu.idle"]
	filesV2["cpu.max"] = &control{cgfs.CPU, belowRoot, "", func(c *cgroup) string {
		b := c.bandwidth()
		return fmt.Sprint(pick(b.quota < 0, "max", fmt.Sprint(b.quota)), " ", b.period)
	}, func(c *cgroup, _, value string) error {
		quota, period, both := strings.Cut(value, " ")
		return c.setBandwidth(map[string]string{
			quotaFile:  pick(quota == "max", "-1", quota),
			periodFile: pick(both, period, fmt.Sprint(c.bandwidth().period)),
		})
	}}
	filesV2["cpu.max.burst"] = &control{cgfs.CPU, belowRoot, "", func(c *cgroup) string { return fmt.Sprint(c.bandwidth().burst) },
		func(c *cgroup, _, value string) error { return c.setBandwidth(map[string]string{burstFile: value}) }}
	filesV2["cpu.stat"] = &control{controller: cgfs.All, read: func(c *cgroup) string {
		u := c.total()
		text := fmt.Sprintf("usage_usec %d\nuser_usec %d\nsystem_usec %d", (u.User + u.System).Microseconds(), u.User.Microseconds(), u.System.Microseconds())
		return text + pick(c.offered()&cgfs.CPU != 0, "\n"+idle+"usec 0", "")
	}}
}

func (c *cgroup) idle() bool { return c.values["cpu.idle"] == "1" }

// writeIdle gives a group the lowest weight, or the default one back.
func writeIdle(c *cgroup, name, value string) error {
	was := c.idle()
	if err := number(0, 1, syscall.EINVAL)(c, name, value); err != nil || was == c.idle() {
		return err
	}
	c.values["cpu.shares"], c.values["cpu.weight"] = pick(was, "1024", "3"), pick(was, "100", "1")
	return nil
}

type bandwidth struct{ quota, period, burst int64 }

func (c *cgroup) bandwidth() bandwidth {
	get := func(name string) int64 {
		n, _ := strconv.ParseInt(pick(c.values[name] != "", c.values[name], filesV1[name].initial), 10, 64)
		return n
	}
	return bandwidth{get(quotaFile), get(periodFile), get(burstFile)}
}

// above reports whether both are limited, and b allows more.
func (b bandwidth) above(other bandwidth) bool {
	return b.quota >= 0 && other.quota >= 0 && float64(b.quota)/float64(b.period) > float64(other.quota)/float64(other.period)
}

func (c *cgroup) setBandwidth(changes map[string]string) error {
	const most = 1<<44 - 1
	b := c.bandwidth()
	for name, field := range map[string]*int64{quotaFile: &b.quota, periodFile: &b.period, burstFile: &b.burst} {
		if value, ok := changes[name]; ok {
			var err error
			if *field, err = strconv.ParseInt(value, 10, 64); err != nil {
				return syscall.EINVAL
			}
		}
	}
	if c.parent == nil || b.period < 1000 || b.period > 1000000 || b.burst < 0 ||
		b.quota >= 0 && (b.quota < 1000 || b.burst > b.quota || b.quota+b.burst > most) {
		return syscall.EINVAL
	}
	if !c.k.V2 {
		for ancestor := range c.parent.lineage {
			if b.above(ancestor.bandwidth()) {
				return syscall.EINVAL
			}
		}
		for _, descendant := range c.subtree()[1:] {
			if descendant.bandwidth().above(b) {
				return syscall.EINVAL
			}
		}
	}
	c.values[quotaFile], c.values[periodFile], c.values[burstFile] = fmt.Sprint(max(b.quota, -1)), fmt.Sprint(b.period), fmt.Sprint(b.burst)
	return nil
}
