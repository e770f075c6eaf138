package oci_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/devices"
	"github.com/corral/corral/cgroupslib/oci"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

//ci:needs crun

func TestMain(m *testing.M) { testenv.Main(m) }

func decode(t must.T, text string) (r *specs.LinuxResources) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	must.NoError(t, decoder.Decode(&r))
	return r
}

func convert(t must.T, text string) oci.Resources {
	t.Helper()
	r, err := oci.Convert(decode(t, text))
	must.NoError(t, err, must.Sprint(text))
	return r
}

func TestLimits(t *testing.T) {
	for spec, want := range map[string]string{
		`null`: `{}`,
		`{"memory":{"limit":0,"swap":0,"reservation":0,"kernel":-1,"kernelTCP":-1,"swappiness":18446744073709551615,
			"disableOOMKiller":false,"useHierarchy":true,"checkBeforeUpdate":true},
		  "cpu":{"shares":0,"quota":0,"period":0},"blockIO":{"weight":0},"pids":{},"network":{}}`: `{}`,
		`{"memory":{"limit":4096,"swap":12288,"reservation":1024,"swappiness":0}}`: `{"memory_max":"4096","swap_max":"8192","memory_low":"1024","swappiness":0}`,
		`{"memory":{"limit":-1,"swap":-1},"cpu":{"quota":-1},"pids":{"limit":-1}}`: `{"memory_max":"max","swap_max":"max","cpu_quota":-1,"pids_max":"max"}`,
		`{"pids":{"limit":0}}`: `{"pids_max":"0"}`,
		`{"cpu":{"shares":1024,"quota":2000,"period":5000,"burst":1000}}`: `{"cpu_weight":"shares=1024,weight=100","cpu_quota":2e6,"cpu_period":5e6,"cpu_burst":1e6}`,
		`{"cpu":{"idle":1,"realtimeRuntime":5,"realtimePeriod":9},"memory":{"kernelTCP":8192},"rdma":{"b":{"hcaHandles":2,"hcaObjects":3},"a":{"hcaObjects":0}}}`: `{"files":{
			"cpu.idle":"1","cpu.rt_runtime_us":"5","cpu.rt_period_us":"9","memory.kmem.tcp.limit_in_bytes":"8192","rdma.max":"a hca_object=0\nb hca_handle=2 hca_object=3"}}`,
		`{"blockIO":{"weight":500,"throttleReadBpsDevice":[{"major":8,"minor":0,"rate":10},{"major":8,"minor":16,"rate":0}],
			"throttleWriteBpsDevice":[{"major":8,"minor":0,"rate":20}],"throttleReadIOPSDevice":[{"major":8,"minor":0,"rate":30}],
			"throttleWriteIOPSDevice":[{"major":8,"minor":0,"rate":4294967295}]}}`: `{"io_weight":500,"io_max":[
			{"device":"8:0","read_bps":"10","write_bps":"20","read_iops":"30","write_iops":"max"},{"device":"8:16","read_bps":"max"}]}`,
		`{"hugepageLimits":[{"pageSize":"2MB","limit":0},{"pageSize":"1GB","limit":18446744073709551615}]}`: `{"hugetlb":{"2097152":"0","1073741824":"max"}}`,
		`{"memory":{"limit":4096},"cpu":{"period":5000},"unified":{"memory.max":"1G\n","memory.high":"max","memory.low":"2","memory.min":"1","memory.swap.max":"0",
			"memory.oom.group":"1","pids.max":"7","cpu.weight":"100","cpu.max":"3000","cpu.max.burst":"0","misc.max":"sev 1"}}`: `{
			"memory_max":"1073741824","memory_high":"max","memory_low":"2","memory_min":"1","swap_max":"0","oom_group":true,"pids_max":"7",
			"cpu_weight":"shares=1024,weight=100","cpu_quota":3e6,"cpu_period":5e6,"cpu_burst":0,"files":{"misc.max":"sev 1"}}`,
		`{"unified":{"cpu.max":"max 2000","io.weight":"default 50","io.max":"8:0 rbps=5 wiops=max\n\n8:16 riops=6\n","hugetlb.2MB.max":"4M"}}`: `{
			"cpu_quota":-1,"cpu_period":2e6,"io_weight":50,"hugetlb":{"2097152":"4194304"},
			"io_max":[{"device":"8:0","read_bps":"5","write_iops":"max"},{"device":"8:16","read_iops":"6"}]}`,
	} {
		got, err := json.Marshal(convert(t, spec).Limits)
		must.NoError(t, err)
		must.EqJSON(t, want, string(got))
	}
	r := convert(t, `{"cpu":{"cpus":"0-3","mems":"0"},"unified":{"cpuset.mems":"1"}}`)
	must.Eq(t, "0-3 1", fmt.Sprint(r.CPUs, r.Mems))
}

var refusals = map[error]map[string]string{
	cgroupslib.ErrUnavailable: {
		`{"memory":{"kernel":4096}}`:        "memory.kernel",
		`{"memory":{"useHierarchy":false}}`: "memory.useHierarchy",
		`{"blockIO":{"leafWeight":10,"weightDevice":[{"major":8,"minor":0,"weight":10}]}}`: "blockIO.weightDevice",
		`{"network":{"classID":1}}`:                                       "network",
		`{"unified":{"io.weight":"8:0 50"}}`:                              "one weight",
		`{"devices":[{"allow":false,"type":"b","major":8,"access":"w"}]}`: `devices[0]: "b 8:* w" cannot be denied`,
		`{"devices":[{"allow":true,"type":"b","minor":8,"access":"w"}]}`:  "needs a major",
	},
	fs.ErrInvalid: {
		`{"memory":{"swap":4096}}`:                                     "memory and swap together",
		`{"memory":{"limit":8192,"swap":4096}}`:                        "memory and swap together",
		`{"memory":{"limit":-2}}`:                                      "MemoryMax",
		`{"cpu":{"quota":9223372036854775807}}`:                        "CPUQuota",
		`{"cpu":{"period":18446744073709552}}`:                         "CPUPeriod",
		`{"cpu":{"cpus":"3-1"}}`:                                       "cpu.cpus",
		`{"cpu":{"idle":1,"shares":2}}`:                                "idle",
		`{"hugepageLimits":[{"pageSize":"huge"}]}`:                     "page size",
		`{"rdma":{"a\nb":{"hcaHandles":1}}}`:                           "rdma",
		`{"unified":{"cgroup.procs":"1"}}`:                             "cgroup.procs",
		`{"unified":{"../memory.max":"1"}}`:                            "path",
		`{"unified":{"memory.max":""}}`:                                "memory.max",
		`{"unified":{"cpu.weight":"0"}}`:                               "cpu.weight",
		`{"unified":{"cpu.max":"1000 2000 3000"}}`:                     "cpu.max",
		`{"unified":{"io.max":"8:0"}}`:                                 "not a rate",
		`{"unified":{"io.max":"8:0 rbps=0"}}`:                          "not a rate",
		`{"devices":[{"allow":true,"type":"p","access":"r"}]}`:         "type",
		`{"devices":[{"allow":true,"access":"rxw"}]}`:                  "access",
		`{"devices":[{"allow":true}]}`:                                 "access",
		`{"devices":[{"allow":true,"major":4294967297,"access":"r"}]}`: "device number",
		`{"devices":[` + strings.Repeat(`{},`, 500) + `{}]}`:           "at most 500",
	},
}

func TestRefusals(t *testing.T) {
	for kind, specs := range refusals {
		for spec, cause := range specs {
			r, err := oci.Convert(decode(t, spec))
			must.ErrorIs(t, err, kind, must.Sprint(spec))
			must.ErrorContains(t, err, cause)
			must.True(t, reflect.ValueOf(r).IsZero())
		}
	}
}

func FuzzConvert(f *testing.F) {
	for _, specs := range refusals {
		for spec := range specs {
			f.Add(spec)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		var spec specs.LinuxResources
		if json.Unmarshal([]byte(text), &spec) != nil {
			return
		}
		r, err := oci.Convert(&spec)
		must.True(t, err == nil || errors.Is(err, fs.ErrInvalid) || errors.Is(err, cgroupslib.ErrUnavailable))
		must.NoError(t, r.Limits.Validate())
	})
}

// eachSetting calls f once for every setting in v, with only that one set.
func eachSetting(path string, v reflect.Value, f func(path string)) {
	defer v.SetZero()
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			eachSetting(path+"."+field.Name, value, f)
		}
		return
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		eachSetting(path, v.Elem(), f)
		return
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf(""), reflect.Zero(v.Type().Elem()))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString("1")
	default:
		v.Set(reflect.ValueOf(5000).Convert(v.Type()))
	}
	f(path)
}

// This fails when the specification gains a setting that Convert does not know.
func TestNoSettingIsDropped(t *testing.T) {
	var spec specs.LinuxResources
	var noEffect []string
	eachSetting("", reflect.ValueOf(&spec).Elem(), func(path string) {
		if r, err := oci.Convert(&spec); err == nil && reflect.ValueOf(r).IsZero() {
			noEffect = append(noEffect, path)
		}
	})
	must.Eq(t, []string{".Memory.UseHierarchy", ".Memory.CheckBeforeUpdate"}, noEffect) // both always hold
}

func TestDevices(t *testing.T) {
	const denyAll = `{"allow":false,"access":"rwm"}`
	must.Nil(t, convert(t, `{"devices":[]}`).Devices)
	must.Nil(t, convert(t, `{"devices":[`+denyAll+`,{"allow":true,"type":"a","major":-1,"access":"mrw"}]}`).Devices)
	must.Eq(t, devices.Defaults(), convert(t, `{"devices":[{"allow":false,"type":"c","major":4},`+denyAll+`]}`).Devices)
	r := convert(t, `{"devices":[`+denyAll+`,{"allow":true,"type":"b","major":8,"minor":0,"access":"rw"},{"allow":false,"type":"b","access":"w"}]}`)
	must.Eq(t, append([]devices.Rule{{Kind: devices.Block, Major: 8, Minor: 0, Access: devices.Read}}, devices.Defaults()...), r.Devices)
}

func TestDevicesAgreeWithTheLastEntryThatMatches(t *testing.T) {
	entry := rapid.Custom(func(t *rapid.T) specs.LinuxDeviceCgroup {
		numbers := rapid.SampledFrom([][2]int64{{-1, -1}, {8, -1}, {8, 0}, {8, 1}, {9, 0}}).Draw(t, "numbers")
		return specs.LinuxDeviceCgroup{
			Allow: rapid.Bool().Draw(t, "allow"), Type: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "type"),
			Major: &numbers[0], Minor: &numbers[1], Access: rapid.SampledFrom([]string{"rwm", "r", "wm"}).Draw(t, "access"),
		}
	})
	matches := func(pattern, n int) bool { return pattern == -1 || pattern == n }
	rapid.Check(t, func(t *rapid.T) {
		entries := rapid.SliceOfN(entry, 0, 5).Draw(t, "entries")
		if rapid.Bool().Draw(t, "deny all first") {
			entries = slices.Insert(entries, 0, specs.LinuxDeviceCgroup{Type: "a", Major: new(int64(-1)), Minor: new(int64(-1)), Access: "rwm"})
		}
		r, err := oci.Convert(&specs.LinuxResources{Devices: entries})
		if err != nil {
			must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
			return
		}
		for i := range 2 * 3 * 3 * 3 {
			kind, major, minor, access := []devices.Kind{"b", "c"}[i%2], 8+i/2%3, i/6%3, devices.Read<<(i/18)
			want := true
			for _, e := range entries {
				if (e.Type == "a" || e.Type == string(kind)) && matches(int(*e.Major), major) && matches(int(*e.Minor), minor) && strings.Contains(e.Access, access.String()) {
					want = e.Allow
				}
			}
			got := r.Devices == nil || slices.ContainsFunc(r.Devices, func(r devices.Rule) bool {
				return r.Kind == kind && matches(r.Major, major) && matches(r.Minor, minor) && r.Access&access != 0
			})
			must.Eq(t, want, got, must.Sprint(kind, major, minor, access))
		}
	})
}

func TestCreate(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		g, err := convert(t, `{"pids":{"limit":9},"cpu":{"cpus":"0","mems":"0"}}`).Create(t.Context(), k.Parent, "task")
		must.NoError(t, err)
		cpus, err := cpuset.Effective(g)
		must.NoError(t, err)
		must.Eq(t, "0 0 9", fmt.Sprint(cpus, " ", testcg.Read(t, g, cgfs.Cpuset, "cpuset.mems"), " ", testcg.Read(t, g, cgfs.Pids, "pids.max")))

		failures := map[string]error{`{"cpu":{"cpus":"0,9000"}}`: cpuset.ErrNotAllowed, `{"cpu":{"mems":"900"}}`: cpuset.ErrNotAllowed}
		if k.Fake != nil && runtime.GOOS == "linux" { // elsewhere device rules are unsupported
			failures[`{"devices":[{"allow":false}]}`] = cgroupslib.ErrUnavailable
		}
		for spec, want := range failures {
			g, err := convert(t, spec).Create(t.Context(), k.Parent, "refused")
			must.ErrorIs(t, err, want)
			must.Nil(t, g)
			children, err := k.Parent.Children()
			must.NoError(t, err)
			must.Eq(t, []string{"task"}, children)
		}
	}, "cpuset", "pids")
}
