package cgroupslib_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/corral/corral/cgroupslib"
)

// This needs root, or a delegated v2 cgroup.
func Example() {
	ctx := context.Background()
	host, err := cgroupslib.Detect()
	if err != nil {
		log.Fatal(err)
	}
	parent, err := host.Claim(ctx, "mydriver")
	if err != nil {
		log.Fatal(err)
	}
	group, err := parent.Create(ctx, "task-1", cgroupslib.Limits{
		CPUWeight: cgroupslib.Shares(500),
		MemoryMax: cgroupslib.Max(64 << 20),
		PidsMax:   cgroupslib.Max(100),
	})
	if err != nil {
		log.Fatal(err)
	}
	// Start a task in it with package procs. Then:
	if stats, err := group.Stats(); err == nil {
		fmt.Println("peak memory:", stats.Memory.Peak)
	}
	if err := group.Remove(ctx); err != nil {
		log.Fatal(err)
	}
}

// A driver that runs tasks even where it has no cgroups.
func ExampleGroup_Enforceable() {
	var parent *cgroupslib.Group // as Claim left it, with ErrUnavailable
	limits, skipped, err := parent.Enforceable(cgroupslib.Limits{MemoryMax: cgroupslib.Max(64 << 20)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(skipped)
	fmt.Println(limits.MemoryMax == cgroupslib.Limit{})
	// Output:
	// [MemoryMax: the task has no cgroup]
	// true
}

func ExampleGroup_Stream() {
	host, err := cgroupslib.Detect()
	if err != nil {
		log.Fatal(err)
	}
	group, err := host.Self()
	if err != nil {
		log.Fatal(err)
	}
	var last cgroupslib.Stats
	for stats, err := range group.Stream(context.Background(), time.Second) {
		if errors.Is(err, cgroupslib.ErrGone) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		fmt.Println(stats.CPUSince(last).Percent, "% CPU,", stats.Memory.WorkingSet, "bytes")
		last = stats
	}
}

func ExampleShares() {
	fmt.Println(cgroupslib.Shares(500))
	fmt.Println(cgroupslib.Shares(300000))
	fmt.Println(cgroupslib.Weight(100))
	// Output:
	// shares=500,weight=58
	// shares=262144,weight=10000
	// shares=1024,weight=100
}

func ExampleParseLimit() {
	for _, text := range []string{"64MiB", "1.5g", "max"} {
		fmt.Println(cgroupslib.ParseLimit(text))
	}
	// Output:
	// 67108864 <nil>
	// 1610612736 <nil>
	// max <nil>
}

func ExampleLimits_Validate() {
	fmt.Println(cgroupslib.Limits{CPUPeriod: time.Minute}.Validate())
	// Output: CPUPeriod is 1m0s: want 1ms to 1s
}

// Files is for control files that have no field.
func ExampleLimits_files() {
	background := cgroupslib.Limits{Files: map[string]string{"cpu.idle": "1", "memory.zswap.max": "0"}}
	fmt.Println(background.Validate())
	fmt.Println(cgroupslib.Limits{Files: map[string]string{"memory.max": "1G"}}.Validate())
	// Output:
	// <nil>
	// Files["memory.max"]: use the field MemoryMax
}

func ExampleParseLimits() {
	l, err := cgroupslib.ParseLimits([]byte(`{"cpu_quota": "150%", "cpu_weight": "shares=500", "memory_max": "64Mi", "pids_max": 100}`))
	fmt.Println(l.CPUQuota, l.CPUPeriod, l.CPUWeight, l.MemoryMax, l.PidsMax, err)
	_, err = cgroupslib.ParseLimits([]byte(`{"cpu_weight": 500}`))
	fmt.Println(err)
	// Output:
	// 150ms 100ms shares=500,weight=58 67108864 100 <nil>
	// parse limits: the CPU weight 500 could be v1 shares or a v2 weight: write shares=500 or weight=500
}
