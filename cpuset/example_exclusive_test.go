package cpuset_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cpuset"
)

// WithIsolated is used in the same way.
func ExampleWithExclusive() {
	ctx := context.Background()
	// A fake machine with 8 CPUs. A driver calls cgroupslib.Detect.
	host := cgrouptest.New(exampleT{}, cgroupslib.V2).Host()

	// Directly beneath the root, no other cgroup has to be prepared.
	parent, err := host.Claim(ctx, "mydriver", cgroupslib.Under("/"))
	if err != nil {
		log.Fatal(err)
	}
	partition, err := cpuset.OpenPartition(ctx, parent, cpuset.WithExclusive())
	if err != nil {
		log.Fatal(err)
	}
	// The group that this returns goes in the Cgroup field of a procs.Spec.
	if _, err := partition.Reserve(ctx, "db", cpuset.MustParse("2-3"), cgroupslib.Limits{}); err != nil {
		log.Fatal(err)
	}
	status, err := partition.Status(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("only db runs on", status.Exclusive)
	fmt.Println("other tasks share", status.Shared)
	for name, reason := range status.Invalid { // as after its CPUs have gone offline
		fmt.Println(name, "no longer has its CPUs to itself:", reason)
	}
	if err := partition.Release(ctx, "db"); err != nil {
		log.Fatal(err)
	}
	// Output:
	// only db runs on 2-3
	// other tasks share 0-1,4-7
}

// exampleT stands in for the *testing.T that a fake wants.
type exampleT struct{ testing.TB }

func (exampleT) Helper()        {}
func (exampleT) Cleanup(func()) {}
