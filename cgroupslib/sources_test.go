package cgroupslib

import (
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func parseAll(sources []source, files map[string]string) (s Stats) {
	for _, src := range sources {
		if text, ok := files[src.file]; ok {
			src.parse([]byte(text), &s)
		}
	}
	return s
}

func n(value uint64) Metric[uint64] { return measured(value) }

var filesV2 = map[string]string{
	"cpu.stat":       "usage_usec 30\nuser_usec 20\nsystem_usec 10\nnew_key 1 2\nnr_periods 5\nnr_throttled 2\nthrottled_usec 7\n",
	"memory.current": "1000\n",
	"memory.peak":    "max\n",
	"memory.stat":    "anon_thp 9\nzswap_anon 9\nanon 600\nfile_dirty 9\nfile 400\ninactive_file 300\n",
	"memory.events":  "low 0\nmax 17\noom_group_kill 9\noom 2\noom_kill 3",
	"pids.current":   "4\n",
	"pids.events":    "max 6\n",
	"io.stat":        "8:0 rbytes=10 wbytes=20 rios=1 wios=2 dbytes=9 cost.vrate=1.5\n7:0 \n7:1 8:16 rbytes=1 wbytes=1 rios=1 wios=1\n",
	"cpu.pressure":   "some avg10=1.25 avg60=0.00 avg300=100.00 total=8\n",
}

func TestParseV2(t *testing.T) {
	const us = time.Microsecond
	must.Eq(t, Stats{
		CPU:      CPUStats{measured(30 * us), measured(20 * us), measured(10 * us), measured(7 * us), n(5), n(2)},
		Memory:   MemoryStats{Current: n(1000), Anon: n(600), File: n(400), WorkingSet: n(700), OOMEvents: n(2), OOMKills: n(3)},
		Pids:     PidsStats{Current: n(4), Denied: n(6)},
		IO:       IOStats{n(11), n(21), n(2), n(3)},
		Pressure: PressureStats{CPU: Pressure{Some: Stall{measured(1.25), measured(0.0), measured(100.0), measured(8 * us)}}},
	}, parseAll(sourcesV2, filesV2))
}

func TestParseV1(t *testing.T) {
	const ms = time.Millisecond
	must.Eq(t, Stats{
		CPU:    CPUStats{measured(31 * ms), measured(20 * ms), measured(10 * ms), measured[time.Duration](7), n(5), n(2)},
		Memory: MemoryStats{Current: n(100), Anon: n(60), File: n(40), WorkingSet: n(0)},
		IO:     IOStats{ReadBytes: n(11), WriteBytes: n(20)},
	}, parseAll(sourcesV1, map[string]string{
		"cpuacct.usage":                             "31000000\n",
		"cpuacct.stat":                              "user 2\nsystem 1\n",
		"cpu.stat":                                  "nr_periods 5\nnr_throttled 2\nthrottled_time 7\n",
		"memory.usage_in_bytes":                     "100\n",
		"memory.stat":                               "cache 1\nrss 1\ntotal_cache 40\ntotal_rss_huge 9\ntotal_rss 60\ntotal_inactive_file 101\n",
		"memory.oom_control":                        "oom_kill_disable 0\nunder_oom 0\n",
		"blkio.throttle.io_serviced_recursive":      "Total 0\n",
		"blkio.throttle.io_service_bytes_recursive": "8:0 Read 10\n8:0 Write 20\n8:0 Total 30\n8:16 Read 1\nTotal 31\n",
	}))
}

func TestDecimal(t *testing.T) {
	for text, want := range map[string]float64{"0.00": 0, "0.07": 0.07, "12.34": 12.34, "100.00": 100} {
		must.Eq(t, measured(want), decimal([]byte(text)))
	}
	for _, text := range []string{"", ".00", "1", "1.0", "1.000", "1..00", "-1.00", "1.0x", "99999999999999999999.00"} {
		must.False(t, decimal([]byte(text)).Valid, must.Sprint(text))
	}
}

func FuzzSources(f *testing.F) {
	for _, text := range filesV2 {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var s Stats
		for _, src := range slices.Concat(sourcesV1, sourcesV2) {
			src.parse(data, &s)
			must.GreaterEq(t, 0, min(s.CPU.Total.Value, s.CPU.User.Value, s.CPU.Throttled.Value, s.Pressure.IO.Full.Total.Value))
			must.True(t, s.IO.Reads.Valid || s.IO.Reads.Value == 0)
		}
	})
}
