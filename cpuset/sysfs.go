package cpuset

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const (
	cpuDir  = "devices/system/cpu/"
	nodeDir = "devices/system/node/"

	maxNodes      = 1024 // the kernel's limit
	localDistance = 10
)

// HostTopology reads the running machine's topology from /sys.
func HostTopology() (*Topology, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("cpuset: read topology: %w", errors.ErrUnsupported)
	}
	return ReadTopology(os.DirFS("/sys"))
}

// ReadTopology reads a topology from sys, which stands for /sys. It needs only
// devices/system/cpu/online. Any other file may be absent, but a malformed one
// is an error. A CPU without topology files counts as a core of its own.
//
// Grades come from the kernel's list of Intel efficiency cores if there is one.
// Otherwise the slowest cores are the efficiency grade if the next faster ones
// are at least 20% ahead in scheduler capacity, nominal performance or maximum
// frequency, which are tried in that order.
func ReadTopology(sys fs.FS) (*Topology, error) {
	if sys == nil {
		return nil, fmt.Errorf("cpuset: read topology: nil file system: %w", fs.ErrInvalid)
	}
	r := &sysReader{sys: sys}
	t := &Topology{}
	online, ok := r.set(cpuDir + "online")
	switch {
	case !ok:
		r.fail(cpuDir+"online", fs.ErrNotExist)
	case online.IsEmpty():
		r.fail(cpuDir+"online", errors.New("no CPU is online"))
	}
	t.online = online
	isolated, _ := r.set(cpuDir + "isolated")
	t.isolated = isolated.Intersection(online)
	r.readNodes(t)
	r.readCores(t)
	t.packages = r.readPackages(online)
	t.kHz = r.readFrequencies(online)
	t.efficiency = r.readEfficiency(t)
	if r.err != nil {
		return nil, fmt.Errorf("cpuset: read topology: %w", r.err)
	}
	return t, nil
}

// A sysReader keeps its first error, after which every file seems absent.
type sysReader struct {
	sys fs.FS
	err error
}

func (r *sysReader) fail(name string, err error) {
	if r.err == nil {
		r.err = fmt.Errorf("%s: %w", name, err)
	}
}

func (r *sysReader) read(name string) (string, error) {
	if r.err != nil {
		return "", r.err
	}
	f, err := r.sys.Open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxText+1))
	if len(data) > maxText {
		return "", errors.New(tooLong)
	}
	return strings.Trim(string(data), "\x00 \t\r\n"), err
}

func (r *sysReader) text(name string) (string, bool) {
	text, err := r.read(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.fail(name, err)
	}
	return text, err == nil
}

// set reads the first of the named lists that exists.
func (r *sysReader) set(names ...string) (Set, bool) {
	for _, name := range names {
		if text, ok := r.text(name); ok {
			s, err := Parse(text)
			if err != nil {
				r.fail(name, err)
			}
			return s, true
		}
	}
	return Set{}, false
}

func (r *sysReader) number(name, text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n > 1<<48 { // small enough to sum and scale
		r.fail(name, fmt.Errorf("bad number %.32q", text))
	}
	return n
}

func cpuFile(cpu int, name string) string { return cpuDir + "cpu" + strconv.Itoa(cpu) + "/" + name }

// perCPU reads a positive figure for each CPU that has one. Drivers answer with
// an error, 0 or "<unknown>" when the firmware does not tell them.
func (r *sysReader) perCPU(cpus Set, file string) map[int]int64 {
	values := map[int]int64{}
	for cpu := range cpus.All() {
		name := cpuFile(cpu, file)
		if text, err := r.read(name); err == nil && text != "<unknown>" {
			if n := r.number(name, text); n > 0 {
				values[cpu] = n
			}
		} else if isShortage(err) {
			r.fail(name, err)
		}
	}
	return values
}

// readFrequencies also covers old kernels, which show a frequency policy under
// only one of the CPUs that share it.
func (r *sysReader) readFrequencies(online Set) map[int]int64 {
	kHz := r.perCPU(online, "cpufreq/cpuinfo_max_freq")
	for _, cpu := range slices.Sorted(maps.Keys(kHz)) {
		if len(kHz) == online.Len() {
			break
		}
		related, _ := r.set(cpuFile(cpu, "cpufreq/related_cpus"))
		for other := range related.Intersection(online).All() {
			if kHz[other] == 0 {
				kHz[other] = kHz[cpu]
			}
		}
	}
	return kHz
}

func (r *sysReader) readNodes(t *Topology) {
	ids := r.nodeIDs()
	if ids.IsEmpty() {
		t.nodes = []Node{{CPUs: t.online, Memory: -1}}
		t.distance = [][]int{{localDistance}}
		return
	}
	if ids.Len() > maxNodes {
		r.fail(nodeDir, fmt.Errorf("more than %d nodes", maxNodes))
		return
	}
	for id := range ids.All() {
		dir := nodeDir + "node" + strconv.Itoa(id) + "/"
		cpus, _ := r.set(dir + "cpulist")
		t.nodes = append(t.nodes, Node{ID: id, CPUs: cpus.Intersection(t.online), Memory: r.memory(dir + "meminfo")})

		// Columns follow the order of the online nodes, not their IDs.
		row := make([]int, ids.Len())
		text, _ := r.text(dir + "distance")
		if fields := strings.Fields(text); len(fields) == len(row) {
			for i, field := range fields {
				row[i] = int(min(max(r.number(dir+"distance", field), 0), 255))
			}
		}
		t.distance = append(t.distance, row)
	}
}

func (r *sysReader) nodeIDs() Set {
	if ids, ok := r.set(nodeDir + "online"); ok {
		return ids
	}
	entries, err := fs.ReadDir(r.sys, strings.TrimSuffix(nodeDir, "/"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.fail(nodeDir, err)
	}
	var b bitmap
	for _, entry := range entries {
		digits, ok := strings.CutPrefix(entry.Name(), "node")
		if id, err := strconv.Atoi(digits); ok && err == nil && id >= 0 && id <= MaxID {
			b = b.add(id)
		}
	}
	return b.set()
}

func (r *sysReader) memory(name string) int64 {
	text, _ := r.text(name)
	_, rest, _ := strings.Cut(text, "MemTotal:")
	for kB := range strings.FieldsSeq(rest) {
		return max(r.number(name, kB)*1024, -1)
	}
	return -1
}

// readCores goes by sibling lists, since core IDs repeat across packages, dies
// and clusters.
func (r *sysReader) readCores(t *Topology) {
	left := t.online
	for cpu := range t.online.All() {
		if !left.Contains(cpu) {
			continue
		}
		siblings, _ := r.set(cpuFile(cpu, "topology/core_cpus_list"), cpuFile(cpu, "topology/thread_siblings_list"))
		siblings = siblings.Intersection(left).Union(bitmap(nil).add(cpu).set())
		left = left.Difference(siblings)
		node := slices.IndexFunc(t.nodes, func(n Node) bool { return n.CPUs.Contains(cpu) })
		t.cores = append(t.cores, core{cpus: slices.Collect(siblings.All()), node: max(node, 0)})
	}
}

// readPackages prefers sibling lists too, since a package ID may be -1.
func (r *sysReader) readPackages(online Set) []Set {
	var packages []Set
	byID := map[string]int{}
	left := online
	for cpu := range online.All() {
		if !left.Contains(cpu) {
			continue
		}
		siblings, listed := r.set(cpuFile(cpu, "topology/package_cpus_list"), cpuFile(cpu, "topology/core_siblings_list"))
		siblings = siblings.Intersection(left).Union(bitmap(nil).add(cpu).set())
		left = left.Difference(siblings)
		if !listed {
			id, _ := r.text(cpuFile(cpu, "topology/physical_package_id"))
			if i, ok := byID[id]; ok {
				packages[i] = packages[i].Union(siblings)
				continue
			}
			byID[id] = len(packages)
		}
		packages = append(packages, siblings)
	}
	return packages
}

func (r *sysReader) readEfficiency(t *Topology) Set {
	if atoms, ok := r.set("devices/cpu_atom/cpus"); ok {
		lowPower, _ := r.set("devices/cpu_lowpower/cpus")
		return atoms.Union(lowPower).Intersection(t.online)
	}
	for _, file := range []string{"cpu_capacity", "acpi_cppc/nominal_perf"} {
		if slow := slowest(t.online, r.perCPU(t.online, file)); !slow.IsEmpty() {
			return slow
		}
	}
	return slowest(t.online, t.kHz)
}

// slowest returns the CPUs below the first wide gap in speed. Narrow gaps are
// only the favoured cores of one design.
func slowest(cpus Set, speed map[int]int64) Set {
	if len(speed) != cpus.Len() {
		return Set{}
	}
	levels := slices.Collect(maps.Values(speed))
	slices.Sort(levels)
	for i := 1; i < len(levels); i++ {
		if levels[i]*5 < levels[i-1]*6 {
			continue
		}
		var b bitmap
		for cpu, s := range speed {
			if s < levels[i] {
				b = b.add(cpu)
			}
		}
		return b.set()
	}
	return Set{}
}
