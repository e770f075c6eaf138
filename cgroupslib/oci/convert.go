package oci

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/devices"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Resources is a specification's resources in this module's terms.
type Resources struct {
	Limits cgroupslib.Limits
	// Devices is the list for [devices.Allow], or nil if every device is allowed.
	Devices []devices.Rule
	// CPUs and Mems are the CPUs and memory nodes to run on. Empty is all of them.
	CPUs, Mems cpuset.Set
}

// maxEntries bounds each list and map. With the default devices it is within what
// devices.Allow takes.
const maxEntries = 500

// Convert translates resources, which may be nil. It does not look at the host:
// whether that can enforce the result is for [Resources.Create] to say.
//
// As in runc, a zero leaves a memory or CPU setting alone, and an entry of Unified
// overrides the field for the same file. An entry that no field of Limits stands for
// goes in Limits.Files, so take Unified only from someone who may set any limit. A
// list that restricts devices also gets [devices.Defaults], which a runtime must supply.
//
// The error names every setting that is refused. It matches fs.ErrInvalid for a bad
// value or more than 500 entries in a list, and [cgroupslib.ErrUnavailable] for a
// setting that has no counterpart. Clear that setting to go on without it.
func Convert(resources *specs.LinuxResources) (Resources, error) {
	if resources == nil {
		return Resources{}, nil
	}
	var c converter
	c.cpu(value(resources.CPU))
	c.memory(value(resources.Memory))
	c.blockIO(value(resources.BlockIO))
	if limit := value(resources.Pids).Limit; limit != nil {
		c.Limits.PidsMax = cgroupslib.Max(max(*limit, cgroupslib.Unlimited))
	}
	for _, pages := range bounded(&c, "hugepageLimits", resources.HugepageLimits) {
		c.check("hugepageLimits", c.hugePages(pages.Pagesize, amount(pages.Limit, math.MaxInt64)))
	}
	if network := value(resources.Network); value(network.ClassID) != 0 || len(network.Priorities) > 0 {
		c.lacks("network", "net_cls and net_prio are not managed")
	}
	c.rdma(resources.Rdma)
	c.devices(resources.Devices)
	c.unified(resources.Unified)

	if strings.TrimSpace(c.Limits.Files["cpu.idle"]) == "1" && c.Limits.CPUWeight != (cgroupslib.CPUWeight{}) {
		c.check("cpu.idle", errs.Invalidf("an idle group can have no shares or weight"))
	}
	if err := errs.Join(append(c.failures, c.Limits.Validate())...); err != nil {
		return Resources{}, fmt.Errorf("convert OCI resources: %w", err)
	}
	return c.Resources, nil
}

// A converter collects its failures, each under the setting's name in JSON.
type converter struct {
	Resources
	failures []error
}

func (c *converter) check(setting string, err error) {
	if err != nil {
		c.failures = append(c.failures, fmt.Errorf("%s: %w", setting, err))
	}
}

func (c *converter) lacks(setting, why string) { c.check(setting, cgfs.Unavailablef("%s", why)) }

func (c *converter) fits(setting string, entries int) bool {
	if entries > maxEntries {
		c.check(setting, errs.Invalidf("it has %d entries: want at most %d", entries, maxEntries))
	}
	return entries <= maxEntries
}

// bounded returns a list, or nothing if it is too long.
func bounded[T any](c *converter, setting string, list []T) []T {
	if !c.fits(setting, len(list)) {
		return nil
	}
	return list
}

func (c *converter) file(name, text string) {
	if c.Limits.Files == nil {
		c.Limits.Files = map[string]string{}
	}
	c.Limits.Files[name] = text
}

// value returns what p points to, or the zero value.
func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// amount takes a number from the most that the kernel can count upwards as no limit.
func amount(n, most uint64) cgroupslib.Limit {
	if n >= most {
		return cgroupslib.Max(cgroupslib.Unlimited)
	}
	return cgroupslib.Max(int64(n))
}

// micros never overflows, so that Validate sees a time that is too long as such.
func micros(n uint64) time.Duration {
	return time.Duration(min(n, math.MaxInt64/1000)) * time.Microsecond
}

func (c *converter) cpu(cpu specs.LinuxCPU) {
	l := &c.Limits
	l.CPUWeight = cgroupslib.Shares(int64(min(value(cpu.Shares), math.MaxInt64)))
	l.CPUPeriod = micros(value(cpu.Period))
	if quota := value(cpu.Quota); quota < 0 {
		l.CPUQuota = cgroupslib.Unlimited
	} else {
		l.CPUQuota = micros(uint64(quota))
	}
	if cpu.Burst != nil {
		l.CPUBurst = new(micros(*cpu.Burst))
	}
	if cpu.Idle != nil {
		c.file("cpu.idle", strconv.FormatInt(*cpu.Idle, 10))
	}
	if period := value(cpu.RealtimePeriod); period != 0 {
		c.file("cpu.rt_period_us", strconv.FormatUint(period, 10))
	}
	if runtime := value(cpu.RealtimeRuntime); runtime != 0 {
		c.file("cpu.rt_runtime_us", strconv.FormatInt(runtime, 10))
	}
	c.check("cpu.cpus", c.CPUs.Set(cpu.Cpus))
	c.check("cpu.mems", c.Mems.Set(cpu.Mems))
}

// memory passes over CheckBeforeUpdate, since Set always checks unless it is forced.
func (c *converter) memory(m specs.LinuxMemory) {
	l := &c.Limits
	limit, both := value(m.Limit), value(m.Swap)
	if limit != 0 {
		l.MemoryMax = cgroupslib.Max(limit)
	}
	if low := value(m.Reservation); low != 0 {
		l.MemoryLow = cgroupslib.Max(low)
	}
	switch {
	case both == 0:
	case both == cgroupslib.Unlimited:
		l.SwapMax = cgroupslib.Max(cgroupslib.Unlimited)
	case limit <= 0 || both < limit:
		c.check("memory.swap", errs.Invalidf("%d is memory and swap together, so it needs a memory.limit of at most that", both))
	default:
		l.SwapMax = cgroupslib.Max(both - limit)
	}
	// Docker once wrote -1 for none, in this unsigned field.
	if m.Swappiness != nil && *m.Swappiness != math.MaxUint64 {
		l.Swappiness = new(int(min(*m.Swappiness, math.MaxInt32)))
	}
	if tcp := value(m.KernelTCP); tcp > 0 {
		c.file("memory.kmem.tcp.limit_in_bytes", strconv.FormatInt(tcp, 10))
	}
	if value(m.Kernel) > 0 { //nolint:staticcheck // deprecated, but must not be dropped in silence
		c.lacks("memory.kernel", "recent kernels ignore it; memory.limit covers kernel memory")
	}
	if value(m.DisableOOMKiller) {
		c.lacks("memory.disableOOMKiller", "the OOM killer is always on")
	}
	if m.UseHierarchy != nil && !*m.UseHierarchy {
		c.lacks("memory.useHierarchy", "a group's limits always cover its children")
	}
}

func (c *converter) blockIO(io specs.LinuxBlockIO) {
	c.Limits.IOWeight = int64(value(io.Weight))
	if value(io.LeafWeight) != 0 {
		c.lacks("blockIO.leafWeight", "it went with the CFQ scheduler, in Linux 5.0")
	}
	if len(io.WeightDevice) > 0 {
		c.lacks("blockIO.weightDevice", "a group has one weight for all disks")
	}
	for key, list := range [...][]specs.LinuxThrottleDevice{
		io.ThrottleReadBpsDevice, io.ThrottleWriteBpsDevice, io.ThrottleReadIOPSDevice, io.ThrottleWriteIOPSDevice,
	} {
		for _, d := range bounded(c, "blockIO", list) {
			c.rate(fmt.Sprintf("%d:%d", d.Major, d.Minor), rateKeys[key], d.Rate)
		}
	}
}

// rateKeys are the names of a disk's rates in io.max.
var rateKeys = []string{"rbps", "wbps", "riops", "wiops"}

// rate sets one of a disk's rates, of which 0 is no limit.
func (c *converter) rate(device, key string, rate uint64) {
	l := &c.Limits
	i := slices.IndexFunc(l.IOMax, func(m cgroupslib.IOMax) bool { return m.Device == device })
	if i < 0 {
		i, l.IOMax = len(l.IOMax), append(l.IOMax, cgroupslib.IOMax{Device: device})
	}
	most := uint64(math.MaxInt64)
	if strings.HasSuffix(key, "iops") {
		most = math.MaxUint32
	}
	if rate == 0 {
		rate = most
	}
	m := &l.IOMax[i]
	*[]*cgroupslib.Limit{&m.ReadBPS, &m.WriteBPS, &m.ReadIOPS, &m.WriteIOPS}[slices.Index(rateKeys, key)] = amount(rate, most)
}

func (c *converter) hugePages(pageSize string, limit cgroupslib.Limit) error {
	parsed, err := cgroupslib.ParseLimit(pageSize)
	size, _ := parsed.Value()
	if err != nil || size <= 0 {
		return errs.Invalidf("the page size is %.40q: want one such as 2MB", pageSize)
	}
	if c.Limits.HugeTLB == nil {
		c.Limits.HugeTLB = map[int64]cgroupslib.Limit{}
	}
	c.Limits.HugeTLB[size] = limit
	return nil
}

func (c *converter) rdma(limits map[string]specs.LinuxRdma) {
	if !c.fits("rdma", len(limits)) {
		return
	}
	var lines []string
	for _, device := range slices.Sorted(maps.Keys(limits)) {
		if words := strings.Fields(device); len(words) != 1 || words[0] != device {
			c.check("rdma", errs.Invalidf("%.40q is not the name of a device", device))
		}
		line := device
		if n := limits[device].HcaHandles; n != nil {
			line += fmt.Sprint(" hca_handle=", *n)
		}
		if n := limits[device].HcaObjects; n != nil {
			line += fmt.Sprint(" hca_object=", *n)
		}
		if line != device {
			lines = append(lines, line)
		}
	}
	if len(lines) > 0 {
		c.file("rdma.max", strings.Join(lines, "\n"))
	}
}
