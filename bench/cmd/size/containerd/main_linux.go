// This program links what creates, limits, measures, freezes and removes a cgroup.
package main

import (
	"fmt"
	"os/exec"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
)

func main() {
	fmt.Println(exec.Command("true").Run())
	fmt.Println([]any{
		cgroup1.New, cgroup1.Load, cgroup1.Cgroup.Update, cgroup1.Cgroup.Stat, cgroup1.Cgroup.Processes,
		cgroup1.Cgroup.Freeze, cgroup1.Cgroup.Thaw, cgroup1.Cgroup.Delete,
		cgroup2.NewManager, cgroup2.Load, (*cgroup2.Manager).Update, (*cgroup2.Manager).Stat, (*cgroup2.Manager).Procs,
		(*cgroup2.Manager).Freeze, (*cgroup2.Manager).Thaw, (*cgroup2.Manager).Kill, (*cgroup2.Manager).Delete,
	}...)
}
