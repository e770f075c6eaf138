package metrics_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/metrics"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

// figures returns the numbers in a Metrics that are not 0, by path. Those of disks are
// added up, for each operation.
func figures(t *testing.T, m any) map[string]float64 {
	var tree any
	must.NoError(t, json.Unmarshal([]byte(asJSON(t, m)), &tree))
	all := map[string]float64{}
	var walk func(path string, v any)
	walk = func(path string, v any) {
		switch v := v.(type) {
		case float64:
			all[path] += v
		case []any:
			for _, item := range v {
				walk(path, item)
			}
		case map[string]any:
			if op, ok := v["op"]; ok {
				path += fmt.Sprint(".", op)
			}
			for key, item := range v {
				walk(path+"."+key, item)
			}
		}
	}
	walk("", tree)
	return all
}

// neverZero are the figures that the workload is sure to move, on v1 and on v2.
var neverZero = map[bool][]string{
	false: strings.Fields(`.cpu.usage.total .memory.usage.usage .memory.usage.limit .memory.swap.limit .memory.total_rss .memory.total_cache
		.memory.total_inactive_file .pids.current .blkio.io_service_bytes_recursive.Read.value .blkio.io_serviced_recursive.Write.value`),
	true: strings.Fields(`.cpu.usage_usec .memory.usage .memory.usage_limit .memory.swap_limit .memory.anon .memory.file
		.memory.inactive_file .pids.current .pids.limit .io.usage.rbytes .io.usage.wios`),
}

func TestContainerdAgrees(t *testing.T) {
	testenv.Guest(t)
	k := testcg.On(t, testcg.Host(t))
	disk := []cgroupslib.IOMax{{Device: "/dev/ram0", ReadIOPS: cgroupslib.Max(1e6), WriteIOPS: cgroupslib.Max(1e6)}} // v1 counts only what is limited
	for name, limits := range map[string]cgroupslib.Limits{
		"limited":   {IOMax: disk, MemoryMax: cgroupslib.Max(16 << 20), SwapMax: cgroupslib.Max(4 << 20), PidsMax: cgroupslib.Max(9), CPUQuota: 50 * time.Millisecond},
		"unlimited": {IOMax: disk},
	} {
		t.Run(name, func(t *testing.T) {
			g := k.Create(name, limits)
			must.NoError(t, testcg.Shell(t, g, "exec 2>&-; dd if=/dev/zero of=/dev/ram0 bs=64k count=8 oflag=direct && dd if=/dev/ram0 of=/dev/null bs=64k count=4 iflag=direct").Wait())
			if name == "limited" {
				k.Overrun(g, g)
			}
			open, err := os.Open("/dev/ram0") // its cache lasts while it is open
			must.NoError(t, err)
			defer open.Close()
			must.NoError(t, testcg.Shell(t, g, "exec dd if=/dev/ram0 of=/dev/null bs=64k count=32 2>&-").Wait())
			k.Hold(g, 4<<20)
			testenv.Eventually(t, "the file cache", func() bool {
				s, err := g.Stats()
				return err == nil && s.Memory.File.Value > 1<<20
			})
			must.NoError(t, g.Freeze(testenv.Context(t)))
			limits, err = g.Limits()
			must.NoError(t, err)

			theirs := func() any {
				if k.V2 {
					manager, err := cgroup2.Load(g.String())
					must.NoError(t, err)
					m, err := manager.Stat()
					must.NoError(t, err)
					return m
				}
				group, err := cgroup1.Load(cgroup1.StaticPath(g.String()))
				must.NoError(t, err)
				m, err := group.Stat(cgroup1.IgnoreNotExist)
				must.NoError(t, err)
				return m
			}
			// Even a frozen group's figures take a moment to settle, and averages decay.
			var got, want map[string]float64
			testenv.Eventually(t, "two equal readings by containerd", func() bool {
				want = figures(t, theirs())
				s, err := g.Stats()
				must.NoError(t, err)
				if got = figures(t, metrics.V1(s, limits)); k.V2 {
					got = figures(t, metrics.V2(s, limits))
				}
				return maps.Equal(want, figures(t, theirs()))
			})
			for _, path := range neverZero[k.V2] {
				test.MapContainsKey(t, got, path)
			}
			for path, n := range got {
				// V1 gives the subtree's figure for the group's own too.
				if total := strings.Replace(path, ".memory.", ".memory.total_", 1); want[total] != 0 {
					path = total
				}
				test.Eq(t, want[path], n, test.Sprint(path))
			}
		})
	}
}
