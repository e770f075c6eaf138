package metrics

import (
	"math"
	"os"
	"time"

	v1 "github.com/containerd/cgroups/v3/cgroup1/stats"

	"github.com/corral/corral/cgroupslib"
)

// V1 returns what cgroup1's Stat would. It fills:
//
//   - CPU: Usage but for PerCPU, and Throttling.
//   - Memory: Usage's Usage, Max and Limit; Swap's Usage and Limit, which as on v1 are
//     memory and swap together; RSS, Cache and InactiveFile and their Total twins, all of
//     which cover the subtree. Kernel and KernelTCP are empty, but not nil.
//   - MemoryOomControl: OomKill.
//   - Pids, whose Limit is 0 if there is none.
//   - Blkio: Read and Write in IoServiceBytesRecursive and IoServicedRecursive.
func V1(s cgroupslib.Stats, l cgroupslib.Limits) *v1.Metrics {
	m := &v1.Metrics{}
	if cpu := s.CPU; cpu.Total.Valid || cpu.Periods.Valid {
		const ns = time.Nanosecond
		m.CPU = &v1.CPUStat{
			Usage:      &v1.CPUUsage{Total: in(ns, cpu.Total), User: in(ns, cpu.User), Kernel: in(ns, cpu.System)},
			Throttling: &v1.Throttle{Periods: cpu.Periods.Value, ThrottledPeriods: cpu.ThrottledPeriods.Value, ThrottledTime: in(ns, cpu.Throttled)},
		}
	}
	if mem := s.Memory; mem.Current.Valid {
		none := math.MaxInt64 &^ uint64(os.Getpagesize()-1) // as a 64-bit kernel spells it
		most := limit(l.MemoryMax, none)
		m.Memory = &v1.MemoryStat{
			RSS: mem.Anon.Value, TotalRSS: mem.Anon.Value,
			Cache: mem.File.Value, TotalCache: mem.File.Value,
			InactiveFile: inactiveFile(mem), TotalInactiveFile: inactiveFile(mem),

			Usage:     &v1.MemoryEntry{Usage: mem.Current.Value, Max: mem.Peak.Value, Limit: most},
			Swap:      &v1.MemoryEntry{Usage: mem.Current.Value + mem.Swap.Value, Limit: min(most+limit(l.SwapMax, none), none)},
			Kernel:    &v1.MemoryEntry{},
			KernelTCP: &v1.MemoryEntry{},
		}
	}
	if s.Memory.OOMKills.Valid {
		m.MemoryOomControl = &v1.MemoryOomControl{OomKill: s.Memory.OOMKills.Value}
	}
	if s.Pids.Current.Valid {
		m.Pids = &v1.PidsStat{Current: s.Pids.Current.Value, Limit: limit(l.PidsMax, 0)}
	}
	if io := s.IO; io.ReadBytes.Valid {
		m.Blkio = &v1.BlkIOStat{
			IoServiceBytesRecursive: []*v1.BlkIOEntry{{Op: "Read", Value: io.ReadBytes.Value}, {Op: "Write", Value: io.WriteBytes.Value}},
			IoServicedRecursive:     []*v1.BlkIOEntry{{Op: "Read", Value: io.Reads.Value}, {Op: "Write", Value: io.Writes.Value}},
		}
	}
	return m
}
