package cpuset_test

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/cpuset/cpusettest"
	"github.com/corral/corral/internal/testing/testenv"
)

// edited reads m's topology after changing files beneath /sys/devices.
// An empty value removes what matches the pattern.
func edited(t *testing.T, m cpusettest.Machine, files map[string]string) (*cpuset.Topology, error) {
	t.Helper()
	sys, err := m.Sys()
	must.NoError(t, err)
	for pattern, data := range files {
		if data != "" {
			sys["devices/"+pattern] = &fstest.MapFile{Data: []byte(data)}
			continue
		}
		for name := range sys {
			if ok, _ := path.Match("devices/"+pattern, name); ok {
				delete(sys, name)
			}
		}
	}
	return cpuset.ReadTopology(sys)
}

var twoSockets = cpusettest.Machine{Packages: 2, CoresPerNode: 2, ThreadsPerCore: 2, MHz: 2400}

func TestTopology(t *testing.T) {
	m := twoSockets
	m.Offline, m.Isolated = set("0"), set("0,7")
	topo := cpusettest.Topology(t, m)
	same(t, set("1-7"), topo.Online())
	same(t, set("7"), topo.Isolated())
	must.Eq(t, "[1,5 2,6 3,7 4]", fmt.Sprint(topo.Cores()))
	must.Eq(t, "[1,4-5 2-3,6-7]", fmt.Sprint(topo.Packages()))
	must.Eq(t, "[{0 1,4-5 1073741824} {1 2-3,6-7 1073741824}]", fmt.Sprint(topo.Nodes()))
	must.Eq(t, "21 true", fmt.Sprint(topo.Distance(0, 1)))
	must.Eq(t, "0 false", fmt.Sprint(topo.Distance(0, 2)))
	must.Eq(t, "4800 true", fmt.Sprint(topo.TotalMHz(set("1-2"))))
	must.Eq(t, "0 false", fmt.Sprint(topo.TotalMHz(set("0-2"))))
	same(t, set("1"), topo.MemoryNodes(set("0,2")))
	same(t, set("0-1"), topo.MemoryNodes(set("1-2")))
	same(t, topo.Online(), topo.OfGrade(cpuset.Performance))
	for list, want := range map[string]string{"all": "0-7", "ALL:1/2": "0,2,4,6", "N": "7", "5-N": "5-7"} {
		got, err := topo.Parse(list)
		must.NoError(t, err)
		same(t, set(want), got)
	}
}

func TestTopologyWithoutSMTOrNUMA(t *testing.T) {
	m := twoSockets
	m.Offline, m.NoNUMA, m.MHz = set("4-7"), true, 0
	topo := cpusettest.Topology(t, m)
	must.Eq(t, "[0 1 2 3]", fmt.Sprint(topo.Cores()))
	must.Eq(t, "[{0 0-3 -1}]", fmt.Sprint(topo.Nodes()))
	must.Eq(t, "0 false", fmt.Sprint(topo.MaxMHz(0)))
	same(t, set("0"), topo.MemoryNodes(set("3")))
}

func TestTopologyWithFilesMissing(t *testing.T) {
	topo, err := edited(t, twoSockets, map[string]string{
		"system/cpu/*/topology/*_list":             "",
		"system/node/online":                       "",
		"system/node/*/distance":                   "",
		"system/cpu/cpu1/cpufreq/cpuinfo_max_freq": "<unknown>\n",
		"system/cpu/cpu2/cpufreq/cpuinfo_max_freq": "",
		"system/cpu/cpu3/cpufreq/related_cpus":     "2 3\n",
	})
	must.NoError(t, err)
	must.Len(t, 8, topo.Cores())
	must.Len(t, 2, topo.Nodes())
	must.Eq(t, "[0-1,4-5 2-3,6-7]", fmt.Sprint(topo.Packages()))
	must.Eq(t, "0 false", fmt.Sprint(topo.Distance(0, 1)))
	must.Eq(t, "0 false", fmt.Sprint(topo.MaxMHz(1)))
	must.Eq(t, "2400 true", fmt.Sprint(topo.MaxMHz(2)))
}

func TestTopologyNamesABadFile(t *testing.T) {
	for name, data := range map[string]string{
		"system/cpu/online":                        "",
		"system/cpu/isolated":                      "3-1",
		"system/cpu/cpu0/topology/core_cpus_list":  "x",
		"system/cpu/cpu0/cpufreq/cpuinfo_max_freq": "fast",
		"system/node/node1/distance":               "10 far",
		"system/node/node1/meminfo":                "Node 1 MemTotal: 9223372036854775807 kB",
	} {
		_, err := edited(t, twoSockets, map[string]string{name: data})
		must.ErrorContains(t, err, name)
	}
	_, err := cpuset.ReadTopology(nil)
	must.ErrorIs(t, err, fs.ErrInvalid)
}

func TestMemoryNodesPassOverANodeWithoutMemory(t *testing.T) {
	topo, err := edited(t, cpusettest.Machine{Packages: 2, NodesPerPackage: 2},
		map[string]string{"system/node/node2/meminfo": "Node 2 MemTotal: 0 kB\n"})
	must.NoError(t, err)
	same(t, set("3"), topo.MemoryNodes(set("2")))
}

func TestGrades(t *testing.T) {
	for _, c := range []struct{ file, values, want string }{
		{"cpu_capacity", "400 400 870 1024", "0-1"},
		{"cpu_capacity", "1024 1024 1024 1024", ""},
		{"cpu_capacity", "400 1024", ""},
		{"acpi_cppc/nominal_perf", "24 24 24 19", "3"},
		{"cpufreq/cpuinfo_max_freq", "5200000 5000000 3900000 3900000", "2-3"},
		{"cpufreq/cpuinfo_max_freq", "5200000 5000000 5000000 5000000", ""},
	} {
		files := map[string]string{}
		for cpu, value := range strings.Fields(c.values) {
			files[fmt.Sprintf("system/cpu/cpu%d/%s", cpu, c.file)] = value
		}
		topo, err := edited(t, cpusettest.Machine{CoresPerNode: 4}, files)
		must.NoError(t, err)
		same(t, set(c.want), topo.OfGrade(cpuset.Efficiency))
		same(t, set("0-3").Difference(set(c.want)), topo.OfGrade(cpuset.Performance))
	}
}

func TestNilTopologyHasNoCPUs(t *testing.T) {
	for _, topo := range []*cpuset.Topology{nil, {}} {
		must.Eq(t, "[] [] []", fmt.Sprint(topo.Cores(), topo.Packages(), topo.Nodes()))
		must.Eq(t, "0 false", fmt.Sprint(topo.Distance(0, 0)))
		must.Eq(t, "0 false", fmt.Sprint(topo.TotalMHz(set("0"))))
		same(t, cpuset.Set{}, topo.Online().Union(topo.Isolated()).Union(topo.MemoryNodes(set("0"))).Union(topo.OfGrade(0)))
		_, err := topo.Pick(set("0"), 1)
		must.ErrorIs(t, err, cpuset.ErrTooFew)
	}
}

// checkConsistent checks that cores, packages and nodes each divide up the online CPUs.
func checkConsistent(t *testing.T, topo *cpuset.Topology) {
	t.Helper()
	var nodes []cpuset.Set
	for _, node := range topo.Nodes() {
		nodes = append(nodes, node.CPUs)
	}
	for _, parts := range [][]cpuset.Set{topo.Cores(), topo.Packages(), nodes} {
		var all cpuset.Set
		for _, part := range parts {
			must.False(t, all.Overlaps(part))
			all = all.Union(part)
		}
		same(t, topo.Online(), all)
	}
}

func TestRealMachines(t *testing.T) {
	checkCaptures(t, "../../shared/topologies")

	topo, err := cpuset.HostTopology()
	if runtime.GOOS != "linux" {
		must.ErrorIs(t, err, errors.ErrUnsupported)
		return
	}
	must.NoError(t, err)
	checkConsistent(t, topo)
	must.GreaterEq(t, runtime.NumCPU(), topo.Online().Len())
	if testenv.InGuest() {
		must.Eq(t, "[0-1 2-3 4-5 6-7] [0-3 4-7]", fmt.Sprint(topo.Cores(), topo.Packages()))
		same(t, set("1"), topo.MemoryNodes(set("4")))
	}
}

// checkCaptures reads the hwloc project's captures of /sys, if dir has them.
func checkCaptures(t *testing.T, dir string) {
	table, err := os.ReadFile(dir + "/expected.tsv")
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	must.NoError(t, err)
	captures := unpack(t, dir+"/machines.tar.gz")
	machines := map[string]*cpuset.Topology{}
	for _, row := range strings.Split(strings.TrimSpace(string(table)), "\n")[1:] {
		field := strings.Fields(row)
		topo, err := cpuset.ReadTopology(captures[field[0]])
		must.NoError(t, err)
		must.Eq(t, field[1:], []string{topo.Online().String(), strconv.Itoa(topo.Online().Len()), strconv.Itoa(len(topo.Cores()))})
		checkConsistent(t, topo)
		checkPick(t, topo, topo.Online(), topo.Online().Len()/2)
		machines[field[0]] = topo
		if !strings.Contains(field[0], "hybrid") {
			same(t, topo.Online(), topo.OfGrade(cpuset.Performance))
		}
	}
	hybrid, sparse, gpu := machines["20em64t-hybrid-1p6c2t"], machines["48amd64-4d2n6c-sparse"], machines["nvidiagpunumanodes"]
	same(t, set("12-19"), hybrid.OfGrade(cpuset.Efficiency))
	must.Eq(t, "3900 true", fmt.Sprint(hybrid.MaxMHz(12)))
	same(t, set("0-2,33-34,45,72-73"), sparse.MemoryNodes(sparse.Online()))
	must.Eq(t, "22 true", fmt.Sprint(sparse.Distance(33, 0)))
	must.Len(t, 8, gpu.Nodes())
	same(t, set("0,8"), gpu.MemoryNodes(gpu.Online()))
}

// unpack returns each top folder of an archive as a file system.
func unpack(t *testing.T, name string) map[string]fstest.MapFS {
	f, err := os.Open(name)
	must.NoError(t, err)
	defer f.Close()
	unzipped, err := gzip.NewReader(f)
	must.NoError(t, err)
	folders := map[string]fstest.MapFS{}
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return folders
		}
		must.NoError(t, err)
		folder, file, _ := strings.Cut(path.Clean(header.Name), "/")
		if folders[folder] == nil {
			folders[folder] = fstest.MapFS{}
		}
		data, err := io.ReadAll(archive)
		must.NoError(t, err)
		if file != "" {
			folders[folder][file] = &fstest.MapFile{Data: append(data, header.Linkname...), Mode: header.FileInfo().Mode()}
		}
	}
}
