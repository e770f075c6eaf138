// This program links what a whole driver uses of the six packages.
package main

import (
	"fmt"
	"os/exec"

	"github.com/corral/corral/backoff"
	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/oomscore"
	"github.com/corral/corral/procs"
)

func main() {
	fmt.Println(exec.Command("true").Run())
	fmt.Println([]any{
		backoff.Policy.Retry,
		cgroupslib.Detect, (*cgroupslib.Host).Claim, (*cgroupslib.Host).Open, (*cgroupslib.Group).Create, (*cgroupslib.Group).Set,
		(*cgroupslib.Group).Stats, (*cgroupslib.Group).Procs, (*cgroupslib.Group).Freeze, (*cgroupslib.Group).Thaw,
		(*cgroupslib.Group).Kill, (*cgroupslib.Group).Remove, (*cgroupslib.Group).Reconcile, (*cgroupslib.Group).Stream,
		cpuset.Parse, cpuset.HostTopology, (*cpuset.Topology).Pick, cpuset.OpenPartition, (*cpuset.Partition).Share,
		(*cpuset.Partition).Reserve, (*cpuset.Partition).Release, (*cpuset.Partition).Reconcile, cpuset.Mirror,
		netnsutil.Do, netnsutil.NewStore, (*netnsutil.Store).Create, (*netnsutil.Store).Delete, (*netnsutil.Store).Reconcile,
		oomscore.Set, oomscore.Kills, oomscore.Watch,
		procs.Start, procs.Attach, procs.Recover, procs.List, procs.Destroy, procs.KillTree, (*procs.Task).Wait,
		(*procs.Task).Stop, (*procs.Task).Signal, (*procs.Task).Exec, (*procs.Task).Processes, (*procs.Task).Close,
	}...)
}
