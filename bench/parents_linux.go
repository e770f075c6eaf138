package main

import (
	"context"
	"fmt"
	"runtime"

	"github.com/corral/corral/cgroupslib"
)

// five are the controllers that every contender gets on v1.
var five = []string{"cpu", "cpuacct", "memory", "pids", "freezer"}

// claimParents makes or finds the cgroups that a row works beneath. After an
// error, it still returns those that it has.
func claimParents(ctx context.Context, name string, needs need) (map[need]*cgroupslib.Group, error) {
	parents := map[need]*cgroupslib.Group{}
	for _, n := range []need{needV1, needV2, needCpuset, needAll, needGuest} {
		if needs&n == 0 {
			continue
		}
		g, err := claimParent(ctx, name, n)
		if err != nil {
			return parents, err
		}
		parents[n] = g
	}
	return parents, nil
}

func claimParent(ctx context.Context, name string, n need) (*cgroupslib.Group, error) {
	host, err := cgroupslib.Detect()
	if err != nil {
		return nil, err
	}
	mode, controllers := host.Mode(), five
	switch n {
	case needV2:
		return claimBareV2(ctx, name, mode)
	case needAll:
		// Short of these, the reference driver would make its cgroups at the root.
		return host.Claim(ctx, name, cgroupslib.RequireDelegated("cpu", "cpuset", "memory", "pids"))
	case needGuest:
		controllers = []string{"cpu", "cpuacct", "memory", "pids", "io", "freezer"}
	case needCpuset:
		if runtime.NumCPU() < 2 {
			return nil, fmt.Errorf("%w: a second CPU", cgroupslib.ErrUnavailable)
		}
		controllers = []string{"cpuset", "freezer"}
	}
	if n != needGuest && mode != cgroupslib.V1 && mode != cgroupslib.Hybrid {
		return nil, fmt.Errorf("%w: cgroup v1", cgroupslib.ErrUnavailable)
	}
	if host, err = cgroupslib.Detect(cgroupslib.WithControllers(controllers...)); err != nil {
		return nil, err
	}
	return host.Claim(ctx, name, cgroupslib.RequireDelegated(controllers...))
}

// claimBareV2 asks for no controller, so it writes to no cgroup but the new one.
func claimBareV2(ctx context.Context, name string, mode cgroupslib.Mode) (*cgroupslib.Group, error) {
	mount := "/sys/fs/cgroup"
	if mode == cgroupslib.Hybrid {
		mount += "/unified"
	} else if mode != cgroupslib.V2 {
		return nil, fmt.Errorf("%w: cgroup v2", cgroupslib.ErrUnavailable)
	}
	host, err := cgroupslib.Detect(cgroupslib.WithMountPoint(mount), cgroupslib.WithControllers("freezer"))
	if err != nil {
		return nil, err
	}
	self, err := host.Self()
	if err != nil {
		return nil, err
	}
	return host.Claim(ctx, name, cgroupslib.Under(self.String()))
}
