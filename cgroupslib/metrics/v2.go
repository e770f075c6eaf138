package metrics

import (
	"math"
	"time"

	v2 "github.com/containerd/cgroups/v3/cgroup2/stats"

	"github.com/corral/corral/cgroupslib"
)

// V2 returns what cgroup2's Stat would, where no limit is math.MaxUint64. It fills:
//
//   - CPU, but for the bursts.
//   - Memory: Usage, MaxUsage, UsageLimit, SwapUsage, SwapLimit, Anon, File,
//     InactiveFile and PSI.
//   - MemoryEvents: Oom and OomKill.
//   - Pids and Io.
func V2(s cgroupslib.Stats, l cgroupslib.Limits) *v2.Metrics {
	m := &v2.Metrics{}
	if cpu := s.CPU; cpu.Total.Valid || cpu.Periods.Valid {
		const us = time.Microsecond
		m.CPU = &v2.CPUStat{
			UsageUsec: in(us, cpu.Total), UserUsec: in(us, cpu.User), SystemUsec: in(us, cpu.System),
			NrPeriods: cpu.Periods.Value, NrThrottled: cpu.ThrottledPeriods.Value, ThrottledUsec: in(us, cpu.Throttled),
			PSI: psi(s.Pressure.CPU),
		}
	}
	if mem := s.Memory; mem.Current.Valid {
		m.Memory = &v2.MemoryStat{
			Usage: mem.Current.Value, MaxUsage: mem.Peak.Value, UsageLimit: limit(l.MemoryMax, math.MaxUint64),
			SwapUsage: mem.Swap.Value, SwapLimit: limit(l.SwapMax, math.MaxUint64),
			Anon: mem.Anon.Value, File: mem.File.Value, InactiveFile: inactiveFile(mem),
			PSI: psi(s.Pressure.Memory),
		}
	}
	if s.Memory.OOMKills.Valid {
		m.MemoryEvents = &v2.MemoryEvents{Oom: s.Memory.OOMEvents.Value, OomKill: s.Memory.OOMKills.Value}
	}
	if s.Pids.Current.Valid {
		m.Pids = &v2.PidsStat{Current: s.Pids.Current.Value, Limit: limit(l.PidsMax, math.MaxUint64)}
	}
	if io := s.IO; io.ReadBytes.Valid || s.Pressure.IO.Some.Total.Valid {
		m.Io = &v2.IOStat{PSI: psi(s.Pressure.IO)}
		if io.ReadBytes.Valid {
			m.Io.Usage = []*v2.IOEntry{{Rbytes: io.ReadBytes.Value, Wbytes: io.WriteBytes.Value, Rios: io.Reads.Value, Wios: io.Writes.Value}}
		}
	}
	return m
}

func psi(p cgroupslib.Pressure) *v2.PSIStats {
	if !p.Some.Total.Valid {
		return nil
	}
	return &v2.PSIStats{Some: stall(p.Some), Full: stall(p.Full)}
}

func stall(s cgroupslib.Stall) *v2.PSIData {
	if !s.Total.Valid {
		return nil
	}
	return &v2.PSIData{Avg10: s.Avg10.Value, Avg60: s.Avg60.Value, Avg300: s.Avg300.Value, Total: in(time.Microsecond, s.Total)}
}
