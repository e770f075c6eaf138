package cpuset_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/big"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/cpuset"
)

var goodLists = map[string]string{
	"": "", "\n": "", " ,, ": "", "\x00": "",
	"0": "0", "0-3,8\n": "0-3,8", "0-3\n\x00": "0-3", "0-3\r\n": "0-3",
	" 8, 0-3 ": "0-3,8", "0 1\t2": "0-2", "0 - 3, 5": "0-3,5", "1\n3": "1,3",
	"2-5,0-3,3,": "0-5", "010": "10", "4-4": "4", "0,1": "0-1",
	"63-64": "63-64", "0-63": "0-63", "64-191,193": "64-191,193",
	"1-10:2/4": "1-2,5-6,9-10", "0-7:1/2": "0,2,4,6", "0-200:0/4": "", "0-5:3/3": "0-5", "0-5:9/10": "0-5",
	"0-16383": "0-16383", "1024,999": "999,1024",
}

var badItems = []string{
	"3-1", "-1", "1-", "a", "0-99999999999", "16384", "99999999999999999999999", "+1", "0x3", "1.5", "1-2-3",
	"^2", "3:1/2", "0-7:", "0-7:2", "0-7:1/0", "0-7:0/0", "0-7:3/2", "0–3", "1;2", "[0-3]", "N", "0-N", "all", "1\x002", "٣",
}

func TestParse(t *testing.T) {
	for list, want := range goodLists {
		got, err := cpuset.Parse(list)
		must.NoError(t, err)
		must.Eq(t, want, got.String())
		same(t, set(want), got)
	}
	for _, item := range badItems {
		got, err := cpuset.Parse("0, " + item + ",5")
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.ErrorContains(t, err, strconv.Quote(item))
		same(t, cpuset.Set{}, got)
	}
	for _, list := range []string{"1 -3", "1- 3", "1 - ", strings.Repeat("1,", 1<<17), strings.Repeat("x", 9999)} {
		_, err := cpuset.Parse(list)
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.Less(t, 300, len(err.Error()))
	}
	_, err := cpuset.Parse("0-99999999999")
	must.ErrorContains(t, err, strconv.Itoa(cpuset.MaxID))
}

func TestLongestListRoundTrips(t *testing.T) {
	s := set("0-16383:2/3")
	same(t, s, set(s.String()))
}

var (
	spacedDash = regexp.MustCompile(`[ \t]+-[ \t]+`)
	separators = regexp.MustCompile(`[, \t\n\v\f\r]+`)
	itemSyntax = regexp.MustCompile(`^(\d+)(?:-(\d+)(?::(\d+)/(\d+))?)?$`)
)

// naiveParse is a slow and plain statement of what Parse accepts.
func naiveParse(list string) ([]int, bool) {
	ids := map[int]bool{}
	list = spacedDash.ReplaceAllString(strings.TrimRight(list, "\x00 \t\r\n"), "-")
	for _, item := range separators.Split(list, -1) {
		if item == "" {
			continue
		}
		match := itemSyntax.FindStringSubmatch(item)
		if match == nil {
			return nil, false
		}
		var n [4]int
		for i, fallback := range []string{"", match[1], "1", "1"} {
			if match[i+1] != "" {
				fallback = match[i+1]
			}
			var err error
			if n[i], err = strconv.Atoi(fallback); err != nil || n[i] > cpuset.MaxID {
				return nil, false
			}
		}
		if n[0] > n[1] || n[3] == 0 || n[2] > n[3] {
			return nil, false
		}
		for id := n[0]; id <= n[1]; id++ {
			if (id-n[0])%n[3] < n[2] {
				ids[id] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(ids)), true
}

func checkAgainstNaive(t must.T, list string) {
	want, ok := naiveParse(list)
	got, err := cpuset.Parse(list)
	must.Eq(t, ok, err == nil, must.Sprintf("%q: %v", list, err))
	must.True(t, slices.Equal(want, slices.Collect(got.All())), must.Sprintf("%q gave %q", list, got))
	same(t, got, set(got.String()))
}

func FuzzParse(f *testing.F) {
	for _, list := range append(slices.Sorted(maps.Keys(goodLists)), badItems...) {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) { checkAgainstNaive(t, list[:min(len(list), 200)]) })
}

func TestParseAgreesWithNaiveParser(t *testing.T) {
	lists := rapid.StringMatching(`([0-9]{1,2}((-| - )[0-9]{2,3}(:[0-9]/[0-9]{1,2})?)?[, \n]{1,2}){0,4}[-:/\x00]?`)
	rapid.Check(t, func(t *rapid.T) { checkAgainstNaive(t, lists.Draw(t, "list")) })
}

func TestAlgebraAgreesWithSlices(t *testing.T) {
	ids := rapid.SliceOf(rapid.OneOf(rapid.IntRange(0, 9), rapid.IntRange(60, 130), rapid.IntRange(0, cpuset.MaxID)))
	rapid.Check(t, func(t *rapid.T) {
		x, y := ids.Draw(t, "x"), ids.Draw(t, "y")
		var both, onlyX []int
		for _, id := range x {
			if slices.Contains(y, id) {
				both = append(both, id)
			} else {
				onlyX = append(onlyX, id)
			}
		}
		a, b := of(t, x...), of(t, y...)
		same(t, of(t, slices.Concat(x, y)...), a.Union(b))
		same(t, of(t, both...), a.Intersection(b))
		same(t, of(t, onlyX...), a.Difference(b))
		must.Eq(t, len(both) > 0, a.Overlaps(b))
		must.Eq(t, len(onlyX) == 0, a.IsSubsetOf(b))
		must.Eq(t, len(x) == 0, a.IsEmpty())
		for _, id := range append(y, -1, 1<<30) {
			must.Eq(t, slices.Contains(x, id), a.Contains(id))
		}
		sorted := slices.Compact(slices.Sorted(slices.Values(x)))
		must.Eq(t, sorted, slices.Collect(a.All()))
		must.Eq(t, len(sorted), a.Len())

		number := new(big.Int)
		for _, id := range x {
			number.SetBit(number, id, 1)
		}
		for _, mask := range []string{a.Mask(), number.Text(16)} {
			parsed, err := cpuset.ParseMask(mask)
			must.NoError(t, err)
			same(t, a, parsed)
		}
	})
}

func TestOfRefusesBadIDs(t *testing.T) {
	for _, id := range []int{-1, cpuset.MaxID + 1} {
		_, err := cpuset.Of(0, id)
		must.ErrorIs(t, err, fs.ErrInvalid)
	}
}

func TestMask(t *testing.T) {
	must.Eq(t, "00000001,0000000f", set("0-3,32").Mask())
	must.Eq(t, "00000000", cpuset.Set{}.Mask())
	for mask, want := range map[string]string{
		"": "", "0": "", "f\n\x00": "0-3", "1,f": "0-3,32", "1,,F,": "0-3,32", "0x10000000f": "0-3,32", "0,0,0,80000000": "31",
	} {
		got, err := cpuset.ParseMask(mask)
		must.NoError(t, err)
		same(t, set(want), got)
	}
	for _, mask := range []string{"g", "-1", "+1", "0x", "1_0", "0x1,0x1", "1,000000001", "1" + strings.Repeat(",0", 512)} {
		_, err := cpuset.ParseMask(mask)
		must.ErrorIs(t, err, fs.ErrInvalid, must.Sprint(mask))
	}
}

func FuzzParseMask(f *testing.F) {
	f.Add("00000001,0000000f\n")
	f.Add("0x10000000f")
	f.Fuzz(func(t *testing.T, mask string) {
		s, err := cpuset.ParseMask(mask)
		if err != nil {
			must.ErrorIs(t, err, fs.ErrInvalid)
			return
		}
		again, err := cpuset.ParseMask(s.Mask())
		must.NoError(t, err)
		same(t, s, again)
	})
}

func TestJSON(t *testing.T) {
	in := map[cpuset.Set]cpuset.Set{set("0-3"): set("8,10"), set("5"): {}}
	data, err := json.Marshal(in)
	must.NoError(t, err)
	must.Eq(t, `{"0-3":"8,10","5":""}`, string(data))
	var out map[cpuset.Set]cpuset.Set
	must.NoError(t, json.Unmarshal(data, &out))
	must.True(t, maps.Equal(in, out))

	for text, want := range map[string]string{`[3, 1, 2]`: "1-3", `[]`: "", `null`: "7"} {
		s := set("7")
		must.NoError(t, json.Unmarshal([]byte(text), &s))
		same(t, set(want), s)
	}
	for _, text := range []string{`4`, `"3-1"`, `[-1]`, `[null]`, `[1.5]`, `[16384]`, `{}`} {
		s := set("7")
		must.ErrorIs(t, json.Unmarshal([]byte(text), &s), fs.ErrInvalid)
		same(t, set("7"), s)
	}
}

func TestJSONAsPeopleTypeIt(t *testing.T) {
	for _, text := range []string{
		`"0-2,8"`,                                               // Docker's CpusetCpus, Kubernetes' reservedSystemCPUs
		`"0 1 2 8"`,                                             // systemd's CPUAffinity=
		`"0-2 8\n"`,                                             // systemctl show -p AllowedCPUs --value
		`"0, 1, 2, 8"`,                                          // Nomad's reservable_cores
		`[0, 1, 2, 8]`,                                          // Nomad's ReservedCores
		`["0","1","2","8"]`, `["0-2", 8]`, `[0.0, 1.0, 2e0, 8]`, // from YAML or HCL
	} {
		var s cpuset.Set
		must.NoError(t, json.Unmarshal([]byte(text), &s))
		same(t, set("0-2,8"), s)
	}
	for text, cause := range map[string]string{
		`4`: "an ID or a count", `"0xf"`: "a mask", `"500m"`: "an amount", `"1.5"`: "an amount", `"200%"`: "an amount",
		`"0-7,^2"`: "excluded", `"all"`: "depend on the machine", `"0..3"`: "a range such as 0-3", `[0, [1]]`: `"[1]"`, `["3-1"]`: "backwards",
	} {
		var s cpuset.Set
		err := json.Unmarshal([]byte(text), &s)
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.ErrorContains(t, err, cause)
	}
}

func TestHugeInputIsRefusedAtOnce(t *testing.T) {
	array := []byte("[" + strings.Repeat("0,", 4<<20) + "0]")
	var s cpuset.Set
	var grade cpuset.Grade
	for _, decode := range []func([]byte) error{s.UnmarshalJSON, s.UnmarshalText, s.UnmarshalBinary, grade.UnmarshalText} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := decode(array)
		runtime.ReadMemStats(&after)
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.Less(t, 300, len(err.Error()))
		must.Less(t, 1<<20, after.TotalAlloc-before.TotalAlloc)
	}
	every := set("0-16383")
	longest, err := json.Marshal(slices.Collect(every.All()))
	must.NoError(t, err)
	must.NoError(t, json.Unmarshal(longest, &s))
	same(t, every, s)
}

func FuzzJSON(f *testing.F) {
	f.Add(`["0-2", 8, 1e1]`)
	f.Add(`"0x3"`)
	f.Fuzz(func(t *testing.T, text string) {
		var s, again cpuset.Set
		if err := s.UnmarshalJSON([]byte(text)); err != nil {
			must.ErrorIs(t, err, fs.ErrInvalid)
		}
		data, err := json.Marshal(s)
		must.NoError(t, err)
		must.NoError(t, json.Unmarshal(data, &again))
		same(t, s, again)
	})
}

func TestGradeDecodes(t *testing.T) {
	var got []cpuset.Grade
	must.NoError(t, json.Unmarshal([]byte(`["performance", " Efficiency", 1, "2", 0, null]`), &got))
	data, err := json.Marshal(got)
	must.NoError(t, err)
	must.Eq(t, "[1,2,1,2,0,0]", string(data))
	must.ErrorIs(t, json.Unmarshal([]byte(`["fast"]`), &got), fs.ErrInvalid)
}

func TestFlag(t *testing.T) {
	var s cpuset.Set
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Var(&s, "cpus", "")
	must.NoError(t, flags.Parse([]string{"-cpus", "2,0-1"}))
	must.ErrorContains(t, flags.Parse([]string{"-cpus", "3-1"}), `"3-1"`)
	must.Eq(t, "0-2", fmt.Sprint(s))
	must.ErrorIs(t, (*cpuset.Set)(nil).Set("1"), fs.ErrInvalid)
}

func BenchmarkParseUnionString(b *testing.B) {
	for _, c := range []struct{ name, x, y string }{
		{"ranges", "0-63,128-191", "64-127,192-255"},
		{"scattered", set("0-255:1/4").String(), set("2-255:1/4").String()},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_ = set(c.x).Union(set(c.y)).String()
			}
		})
	}
}
