package cpusettest_test

import (
	"fmt"
	"log"

	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/cpuset/cpusettest"
)

// In a test, cpusettest.Topology(t, machine) does both steps.
func ExampleMachine_Sys() {
	machine := cpusettest.Machine{Packages: 2, CoresPerNode: 2, ThreadsPerCore: 2, Offline: cpuset.MustParse("7")}
	sys, err := machine.Sys()
	if err != nil {
		log.Fatal(err)
	}
	topology, err := cpuset.ReadTopology(sys)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(topology.Cores())
	// Output: [0,4 1,5 2,6 3]
}
