// This program links what creates, limits, measures, freezes and removes a cgroup.
// It leaves out package manager, which would bring in systemd.
package main

import (
	"fmt"
	"os/exec"

	"github.com/opencontainers/cgroups/fs"
	"github.com/opencontainers/cgroups/fs2"
)

func main() {
	fmt.Println(exec.Command("true").Run())
	fmt.Println([]any{
		fs.NewManager, (*fs.Manager).Apply, (*fs.Manager).Set, (*fs.Manager).GetStats, (*fs.Manager).GetAllPids,
		(*fs.Manager).Freeze, (*fs.Manager).Destroy,
		fs2.NewManager, (*fs2.Manager).Apply, (*fs2.Manager).Set, (*fs2.Manager).GetStats, (*fs2.Manager).GetAllPids,
		(*fs2.Manager).Freeze, (*fs2.Manager).Destroy,
	}...)
}
