package cpuset_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/cpuset/cpusettest"
)

func ExampleParse() {
	cpus, err := cpuset.Parse("8, 0-3, 2\n")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cpus, cpus.Len(), cpus.Mask())
	fmt.Println(cpus.Difference(cpuset.MustParse("0-7:1/2")))
	// Output:
	// 0-3,8 5 0000010f
	// 1,3,8
}

func ExampleGrade_UnmarshalJSON() {
	var job struct{ Cores cpuset.Grade }
	err := json.Unmarshal([]byte(`{"cores": "Efficiency"}`), &job)
	fmt.Println(job.Cores, err)
	// Output: efficiency <nil>
}

func ExampleTopology_Pick() {
	// For the running machine, use cpuset.HostTopology.
	sys, err := cpusettest.Machine{CoresPerNode: 4, ThreadsPerCore: 2, EfficiencyCoresPerNode: 4}.Sys()
	if err != nil {
		log.Fatal(err)
	}
	topology, err := cpuset.ReadTopology(sys)
	if err != nil {
		log.Fatal(err)
	}
	free := cpuset.MustParse("1-11")
	fmt.Println(topology.Pick(free, 4))
	fmt.Println(topology.Pick(free.Intersection(topology.OfGrade(cpuset.Efficiency)), 2))
	// Output:
	// 1-2,5-6 <nil>
	// 8-9 <nil>
}

func ExamplePartition() {
	ctx := context.Background()
	host, err := cgroupslib.Detect()
	if err != nil {
		log.Fatal(err)
	}
	parent, err := host.Claim(ctx, "mydriver")
	if err != nil {
		log.Fatal(err)
	}
	partition, err := cpuset.OpenPartition(ctx, parent, cpuset.WithSystem(cpuset.MustParse("0")))
	if errors.Is(err, cgroupslib.ErrUnavailable) {
		fmt.Println("tasks cannot reserve CPUs:", err)
		return
	} else if err != nil {
		log.Fatal(err)
	}
	topology, err := cpuset.HostTopology()
	if err != nil {
		log.Fatal(err)
	}

	// Each group goes in the Cgroup field of a procs.Spec.
	web, err := partition.Share(ctx, "web", cgroupslib.Limits{})
	if err != nil {
		log.Fatal(err)
	}
	two := func(free cpuset.Set) (cpuset.Set, error) { return topology.Pick(free, 2) }
	db, cpus, err := partition.ReserveFunc(ctx, "db", two, cgroupslib.Limits{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(db, "has CPUs", cpus, "which", web, "no longer runs on")

	if err := errors.Join(partition.Release(ctx, "db"), partition.Release(ctx, "web")); err != nil {
		log.Fatal(err)
	}
}

func ExampleMirror() {
	host, err := cgroupslib.Detect()
	if err != nil {
		log.Fatal(err)
	}
	given, err := host.Open("nomad.slice/share.slice/alloc.web.scope")
	if err != nil {
		log.Fatal(err)
	}
	container, err := host.Open("system.slice/docker-1f2e3d.scope")
	if err != nil {
		log.Fatal(err)
	}
	done, err := cpuset.Mirror(context.Background(), given, container)
	if err != nil {
		log.Fatal(err)
	}
	if err := <-done; err != nil {
		fmt.Println("the container's CPUs are no longer kept in step:", err)
	}
}
