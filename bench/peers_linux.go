package main

import (
	"path"
	"strings"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	oci "github.com/opencontainers/cgroups"
	ocifs "github.com/opencontainers/cgroups/fs"
	ocifs2 "github.com/opencontainers/cgroups/fs2"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/corral/corral/cgroupslib"
)

const (
	containerd     = "containerd"
	opencontainers = "opencontainers"
	cgroupRoot     = "/sys/fs/cgroup"
)

// The same limits in each library's terms.
const (
	memoryMax = 256 << 20
	cpuShares = 512
	pidsMax   = 2000
)

var (
	limits           = cgroupslib.Limits{MemoryMax: cgroupslib.Max(memoryMax), CPUWeight: cgroupslib.Shares(cpuShares), PidsMax: cgroupslib.Max(pidsMax)}
	containerdLimits = &specs.LinuxResources{
		Memory: &specs.LinuxMemory{Limit: new(int64(memoryMax))},
		CPU:    &specs.LinuxCPU{Shares: new(uint64(cpuShares))},
		Pids:   &specs.LinuxPids{Limit: new(int64(pidsMax))},
	}
	ociLimits = &oci.Resources{Memory: memoryMax, CpuShares: cpuShares, PidsLimit: new(int64(pidsMax)), SkipDevices: true}
)

// dirs maps v1 controllers to the directories of one cgroup.
type dirs map[string]string

func dirsOf(g *cgroupslib.Group, controllers ...string) dirs {
	d := dirs{}
	for _, c := range controllers {
		d[c] = g.Dir(c)
		expect(d[c] != "", "%s has no %s controller", g, c)
	}
	return d
}

func (d dirs) child(name string) dirs {
	child := dirs{}
	for c, dir := range d {
		child[c] = dir + "/" + name
	}
	return child
}

// containerdPath confines containerd to d.
func (d dirs) containerdPath(c cgroup1.Name) (string, error) {
	// The first element is the hierarchy, which may be named for several controllers.
	_, rest, _ := strings.Cut(strings.TrimPrefix(d[string(c)], cgroupRoot+"/"), "/")
	return "/" + rest, nil
}

// containerdHierarchy also spares containerd a reading of the mount table.
func (d dirs) containerdHierarchy() cgroup1.InitOpts {
	var list []cgroup1.Subsystem
	for _, s := range []cgroup1.Subsystem{
		cgroup1.NewFreezer(cgroupRoot), cgroup1.NewPids(cgroupRoot), cgroup1.NewCpuset(cgroupRoot),
		cgroup1.NewCpu(cgroupRoot), cgroup1.NewCpuacct(cgroupRoot), cgroup1.NewMemory(cgroupRoot),
	} {
		if d[string(s.Name())] != "" {
			list = append(list, s)
		}
	}
	return cgroup1.WithHierarchy(func() ([]cgroup1.Subsystem, error) { return list, nil })
}

func (d dirs) containerdNew(r *specs.LinuxResources) cgroup1.Cgroup {
	return must(cgroup1.New(d.containerdPath, r, d.containerdHierarchy()))
}

func (d dirs) containerdLoad() cgroup1.Cgroup {
	return must(cgroup1.Load(d.containerdPath, d.containerdHierarchy()))
}

func (d dirs) oci(r *oci.Resources) *ocifs.Manager {
	return must(ocifs.NewManager(&oci.Cgroup{Resources: r}, d))
}

// containerdV2 loads a cgroup. NewManager would write to cgroup.subtree_control
// from the root down; Load, and NewChild without resources, do not.
func containerdV2(dir string) *cgroup2.Manager {
	return must(cgroup2.Load("/"+path.Base(dir), cgroup2.WithMountpoint(path.Dir(dir))))
}

// ociV2 loads a cgroup. Never call Apply on it, which enables every controller
// from the root down.
func ociV2(dir string) *ocifs2.Manager {
	return must(ocifs2.NewManager(&oci.Cgroup{Resources: &oci.Resources{SkipDevices: true}}, dir))
}
