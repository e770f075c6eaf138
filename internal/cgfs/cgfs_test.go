package cgfs

import (
	"bytes"
	"path"
	"strconv"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// Running tasks carry these across an upgrade, so none may change.
func TestStoredNames(t *testing.T) {
	for stored, name := range map[string]string{
		"user.corral.": userAttr, "trusted.corral.": trustedAttr,
		"claimed": AttrClaimed, "created": AttrCreated, "lent": AttrLent, "high": AttrHigh,
		"task": AttrTask, "shared": SharedTask, "killed": AttrKilled,
		"structural": AttrStructural, "cpuset": MarkPool, "cpuset.task": MarkTask,
		"cpuset.system": AttrSystemCPUs, "cpuset.cpus": AttrCPUs, "cpuset.parent": AttrParentCPUs,
		"all": AllCPUs, "cpuset.pending": AttrPending,
	} {
		must.Eq(t, stored, name)
	}
}

func FuzzParsers(f *testing.F) {
	f.Add("oom_kill_disable 0\nunder_oom 0\noom_kill 18446744073709551615\n", "oom_kill")
	f.Add("18446744073709551616\n", "max")
	f.Fuzz(func(t *testing.T, data, key string) {
		n, ok := ParseUint([]byte(data))
		want, err := strconv.ParseUint(strings.TrimSuffix(data, "\n"), 10, 64)
		must.Eq(t, err == nil, ok)
		must.True(t, n == want || !ok && n == 0)

		got := Value([]byte(data), key)
		if key == "" || strings.ContainsAny(key, " \n") {
			return
		}
		for line := range strings.SplitSeq(data, "\n") {
			if rest, ok := strings.CutPrefix(line, key+" "); ok {
				must.True(t, bytes.Equal([]byte(rest), got))
				return
			}
		}
		must.Nil(t, got)
	})
}

func FuzzLocate(f *testing.F) {
	for _, seed := range []string{"a/b", "/docker/x/a", "/sys/fs/cgroup/cpu/../memory", "a/../.."} {
		f.Add(seed)
	}
	h := &Hierarchy{Mount: "/sys/fs/cgroup/cpu,cpuacct", Root: "/docker/x", Controllers: CPU | CPUAcct}
	f.Fuzz(func(t *testing.T, p string) {
		if rel, err := h.Locate(p); err == nil {
			must.True(t, cleanAbs(rel))
			must.True(t, within(path.Clean(Node{Hierarchy: h, Path: rel}.Dir()), h.Mount))
		}
	})
}

func TestWhichHierarchiesAreUsed(t *testing.T) {
	v1 := func(c Controller) Hierarchy { return Hierarchy{Mount: c.String(), Controllers: c} }
	v2 := func(c Controller) Hierarchy { return Hierarchy{Mount: "unified", V2: true, Controllers: c} }
	for want, mounted := range map[string][]Hierarchy{
		"freezer=freezer memory=memory":                   {v2(HugeTLB), v1(Memory), v1(Freezer), v1(0), v1(Memory)},
		"freezer=freezer unified=memory,cpuacct,devices":  {v1(Freezer), v2(Memory)},
		"unified=freezer,devices cpu,cpuacct=cpu,cpuacct": {v1(CPU | CPUAcct), v2(0)},
		"unified=freezer,cpuacct,devices":                 {v1(0), v2(HugeTLB)},
		"unified=freezer,pids,cpuacct,devices,hugetlb":    {v2(Pids | HugeTLB)},
	} {
		var got []string
		for _, h := range NewHost(mounted, All, nil).Hierarchies() {
			got = append(got, h.Mount+"="+h.Controllers.String())
		}
		must.Eq(t, want, strings.Join(got, " "))
	}
}
