package metrics_test

import (
	"fmt"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/metrics"
)

func Example() {
	// These would come from a group's Stats and Limits methods.
	var stats cgroupslib.Stats
	stats.Memory.Current = cgroupslib.Metric[uint64]{Value: 3 << 20, Valid: true}
	limits := cgroupslib.Limits{MemoryMax: cgroupslib.Max(64 << 20)}

	v1, v2 := metrics.V1(stats, limits), metrics.V2(stats, limits)
	fmt.Println(v1.Memory.Usage.Usage, v1.Memory.Usage.Limit)
	fmt.Println(v2.Memory.Usage, v2.Memory.UsageLimit)
	fmt.Println("pids are counted:", v2.Pids != nil)
	// Output:
	// 3145728 67108864
	// 3145728 67108864
	// pids are counted: false
}
