package corral_test

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/netnsutil/netnslink"
	"github.com/corral/corral/oomscore"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

// These tests pin what docs/formats.md describes. Add to their data, but never change it.

func TestStoredValuesKeepTheirJSON(t *testing.T) {
	golden, written := roundTrip[struct {
		Limits    cgroupslib.Limits
		Locations []cgroupslib.Location
		Stats     cgroupslib.Stats
		CPUs      cpuset.Set
		Exit      procs.Exit
		Process   procs.Process
	}](t, "testdata/values.json")
	must.EqJSON(t, golden, written) // this file has its members in another order

	golden, written = roundTrip[struct {
		Limits  cgroupslib.Limits
		Exit    procs.Exit
		Policy  sandbox.Policy
		Traffic netnslink.Traffic
	}](t, "testdata/values-job.json")
	must.Eq(t, golden, written)
}

// roundTrip returns a file of JSON without its indentation, and what becomes of it when it is
// decoded into a T, passed through gob, and encoded again.
func roundTrip[T any](t *testing.T, file string) (golden, written string) {
	var compact, buf bytes.Buffer
	var decoded, viaGob T
	must.NoError(t, json.Compact(&compact, []byte(read(t, file))))
	must.NoError(t, json.Unmarshal(compact.Bytes(), &decoded))
	must.NoError(t, gob.NewEncoder(&buf).Encode(decoded))
	must.NoError(t, gob.NewDecoder(&buf).Decode(&viaGob))
	data, err := json.Marshal(viaGob)
	must.NoError(t, err)
	return compact.String(), string(data)
}

func TestStoredCgroupTree(t *testing.T) {
	const mib = 1 << 20
	type limits = cgroupslib.Limits
	rate := func(n int64) []cgroupslib.IOMax {
		return []cgroupslib.IOMax{{Device: "1:0", ReadBPS: cgroupslib.Max(n)}}
	}
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		t.Run(string(mode), func(t *testing.T) {
			ctx, host := t.Context(), cgrouptest.New(t, mode).Host()
			create := func(parent *cgroupslib.Group, name string, l limits) *cgroupslib.Group {
				g, err := parent.Create(ctx, name, l)
				must.NoError(t, err)
				return g
			}
			root, err := host.Open("/")
			must.NoError(t, err)
			create(root, "in-borrowed", limits{})
			parent, err := host.Claim(ctx, "driver")
			must.NoError(t, err)
			outer := create(parent, "outer", limits{MemoryMax: cgroupslib.Max(64 * mib), SwapMax: cgroupslib.Max(0), IOMax: rate(mib)})
			inner, opts := limits{IOMax: rate(2 * mib)}, []cpuset.Option{cpuset.WithSystem(cpuset.MustParse("0"))}
			if mode == cgroupslib.V2 {
				inner.MemoryMin, inner.MemoryLow, opts = cgroupslib.Max(mib), cgroupslib.Max(2*mib), append(opts, cpuset.WithExclusive())
			}
			must.NoError(t, failure(oomscore.WatchHigh(ctx, create(outer, "inner", inner), 32*mib)))
			partition, err := cpuset.OpenPartition(ctx, parent, opts...)
			must.NoError(t, err)
			must.NoError(t, failure(partition.Share(ctx, "web", limits{})))
			must.NoError(t, failure(partition.Reserve(ctx, "db", cpuset.MustParse("2-3"), limits{})))

			var lines []string
			for _, n := range (*cgfs.Group)(root).Nodes() {
				must.NoError(t, n.Do(func(h *cgfs.Handle) error { lines = append(lines, describe(t, h)...); return nil }))
			}
			slices.Sort(lines)
			got := strings.Join(slices.Compact(lines), "\n") + "\n"
			must.Eq(t, read(t, "testdata/cgroups-"+string(mode)+".txt"), got)
		})
	}
}

// describe returns a line for each attribute and each setting of an exclusive reservation
// in a subtree. What differs from run to run is replaced by a word.
func describe(t *testing.T, h *cgfs.Handle) (lines []string) {
	for _, name := range strings.Fields(`claimed created lent top memory.min memory.low swappiness io.max high
		structural cpuset.given cpuset.system cpuset.cpus cpuset.parent cpuset.pending`) {
		value, err := h.Attr(name)
		must.NoError(t, err)
		if ns, _ := strconv.ParseInt(value, 10, 64); time.Since(time.Unix(0, ns)).Abs() < time.Hour {
			value = "NANOSECONDS"
		} else if name == "cpuset.given" {
			value = regexp.MustCompile(` \d+$`).ReplaceAllString(value, " INODE")
		}
		if value != "" {
			lines = append(lines, fmt.Sprintf("%s attribute %s %q", h.Path, name, value))
		}
	}
	for _, file := range []string{"cpuset.cpus.exclusive", "cpuset.cpus.partition"} {
		if value, _ := h.Read(file); value != "" && value != "member" { // many cgroups lack the file
			lines = append(lines, fmt.Sprintf("%s file %s %q", h.Path, file, value))
		}
	}
	names, err := h.Children()
	must.NoError(t, err)
	for _, name := range names {
		child, err := h.Child(name)
		must.NoError(t, err)
		lines = append(lines, describe(t, child)...)
		child.Close()
	}
	return lines
}
