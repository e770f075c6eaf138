// This program links what creates, limits, measures, freezes and removes a cgroup.
package main

import (
	"fmt"
	"os/exec"

	"github.com/corral/corral/cgroupslib"
)

func main() {
	fmt.Println(exec.Command("true").Run())
	fmt.Println([]any{
		cgroupslib.Detect, (*cgroupslib.Host).Claim, (*cgroupslib.Host).Open, (*cgroupslib.Group).Create, (*cgroupslib.Group).Set,
		(*cgroupslib.Group).Stats, (*cgroupslib.Group).Procs, (*cgroupslib.Group).Freeze, (*cgroupslib.Group).Thaw,
		(*cgroupslib.Group).Kill, (*cgroupslib.Group).Remove,
	}...)
}
