package oci

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// maxValue is what Limits.Files takes.
const maxValue = 4096

// unified converts v2 files and their contents. Limits.Files refuses a file that has
// a field, so those are parsed into their fields, and then work on v1 too.
func (c *converter) unified(files map[string]string) {
	if !c.fits("unified", len(files)) {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		text := strings.TrimSpace(files[name])
		err := errs.Invalidf("the value must have 1 to %d bytes", maxValue)
		if text != "" && len(text) <= maxValue {
			err = c.unifiedFile(name, text)
		}
		c.check(fmt.Sprintf("unified[%.80q]", name), err)
	}
}

func (c *converter) unifiedFile(name, text string) (err error) {
	l := &c.Limits
	amounts := map[string]*cgroupslib.Limit{
		"memory.max": &l.MemoryMax, "memory.high": &l.MemoryHigh, "memory.low": &l.MemoryLow,
		"memory.min": &l.MemoryMin, "memory.swap.max": &l.SwapMax, "pids.max": &l.PidsMax,
	}
	var n uint64
	switch parts := strings.SplitN(name, ".", 3); {
	case amounts[name] != nil:
		*amounts[name], err = cgroupslib.ParseLimit(text)
	case name == "memory.oom.group":
		n, err = number(text, 0, 1)
		l.OOMGroup = new(n == 1)
	case name == "cpu.weight":
		n, err = number(text, 1, 10000)
		l.CPUWeight = cgroupslib.Weight(int64(n))
	case name == "cpu.max":
		return c.cpuMax(text)
	case name == "cpu.max.burst":
		n, err = number(text, 0, math.MaxInt64)
		l.CPUBurst = new(micros(n))
	case name == "cpuset.cpus":
		return c.CPUs.Set(text)
	case name == "cpuset.mems":
		return c.Mems.Set(text)
	case name == "io.weight", name == "io.bfq.weight":
		if strings.Contains(text, ":") {
			return cgfs.Unavailablef("a group has one weight for all disks")
		}
		n, err = number(strings.TrimPrefix(text, "default "), 1, 10000)
		l.IOWeight = int64(n)
	case name == "io.max":
		return c.ioMax(text)
	case len(parts) == 3 && parts[0] == "hugetlb" && (parts[2] == "max" || parts[2] == "rsvd.max"):
		limit, err := cgroupslib.ParseLimit(text)
		return errs.Join(err, c.hugePages(parts[1], limit))
	default:
		c.file(name, text)
	}
	return err
}

func number(text string, least, most uint64) (uint64, error) {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil || n < least || n > most {
		return 0, errs.Invalidf("%.40q is not a number from %d to %d", text, least, most)
	}
	return n, nil
}

// cpuMax reads a quota and perhaps a period, such as "max" or "50000 100000".
func (c *converter) cpuMax(text string) error {
	quota, period, hasPeriod := strings.Cut(text, " ")
	if hasPeriod {
		n, err := number(strings.TrimSpace(period), 1, math.MaxInt64)
		if err != nil {
			return err
		}
		c.Limits.CPUPeriod = micros(n)
	}
	if quota == "max" {
		c.Limits.CPUQuota = cgroupslib.Unlimited
		return nil
	}
	n, err := number(quota, 1, math.MaxInt64)
	c.Limits.CPUQuota = micros(n)
	return err
}

// ioMax reads lines such as "8:0 rbps=1048576 wiops=max".
func (c *converter) ioMax(text string) error {
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		for _, word := range words[min(1, len(words)-1):] { // a disk alone is refused as a rate
			key, rate, _ := strings.Cut(word, "=")
			n, err := number(rate, 1, math.MaxUint64)
			if !slices.Contains(rateKeys, key) || err != nil && rate != "max" {
				return errs.Invalidf("%.40q is not a rate such as rbps=1048576 or wiops=max", word)
			}
			c.rate(words[0], key, n)
		}
	}
	return nil
}
