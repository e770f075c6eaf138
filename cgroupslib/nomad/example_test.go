package nomad_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cgroupslib/nomad"
)

func ExampleLimits() {
	limits, err := nomad.Limits(&nomad.Resources{CPUMHz: 500, MemoryMB: 256, MemoryMaxMB: -1})
	fmt.Println(limits.CPUWeight, limits.MemoryLow, limits.MemoryMax, err)
	// Output: shares=500,weight=58 268435456 max <nil>
}

func ExampleOpenWith() {
	// A fake v1 machine with two cgroups. A driver calls cgroupslib.Detect.
	host := cgrouptest.New(exampleT{}, cgroupslib.V1, cgrouptest.Without("cpuset")).Host()
	parent, err := host.Claim(context.Background(), "nomad")
	if err != nil {
		log.Fatal(err)
	}
	for _, name := range []string{"alloc.web", "batch"} {
		if _, err := parent.Create(context.Background(), name, cgroupslib.Limits{}); err != nil {
			log.Fatal(err)
		}
	}

	for _, overrides := range []nomad.Overrides{{}, {V1: map[string]string{"cpu,cpuacct": "nomad/batch/"}}} {
		group, shared, err := nomad.OpenWith(host, nomad.Task{AllocID: "alloc", Name: "web"}, overrides)
		if err != nil {
			log.Fatal(err)
		}
		// If it is shared, start the task with procs.Share.
		fmt.Println(group.Dir("cpu"), group.Dir("memory"), shared)
	}
	// Output:
	// /dev/null/cgroup/cpu/nomad/alloc.web /dev/null/cgroup/memory/nomad/alloc.web false
	// /dev/null/cgroup/cpu/nomad/batch /dev/null/cgroup/memory/nomad/alloc.web true
}

// exampleT stands in for the *testing.T that a fake wants.
type exampleT struct{ testing.TB }

func (exampleT) Helper()        {}
func (exampleT) Cleanup(func()) {}
