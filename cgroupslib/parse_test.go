package cgroupslib_test

import (
	"encoding/json"
	"io/fs"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cgroupslib/nomad"
	"github.com/corral/corral/internal/testing/testcg"
)

func jsonOf(t must.T, l limits) string {
	t.Helper()
	data, err := json.Marshal(l)
	must.NoError(t, err)
	return string(data)
}

// These decode with json.Unmarshal, wherever a Limits is.
var typedValues = map[string]string{
	`{"pids_max":100,"memory_max":67108864}`:           `{"memory_max":"67108864","pids_max":"100"}`,
	`{"swap_max":-1}`:                                  `{"swap_max":"max"}`,
	`{"memory_high":"Infinity"}`:                       `{"memory_high":"max"}`,
	`{"memory_max":6.7108864e+07,"pids_max":100.0}`:    `{"memory_max":"67108864","pids_max":"100"}`,
	`{"memory_max":null,"cpu_weight":null}`:            `{}`,
	`{"memory_max":"","cpu_weight":""}`:                `{}`,
	`{"memory_max":"\u0036\u0034Mi"}`:                  `{"memory_max":"67108864"}`,
	`{"cpu_weight":"shares=1024"}`:                     `{"cpu_weight":"shares=1024,weight=100"}`,
	`{"cpu_weight":"CPUWeight=100"}`:                   `{"cpu_weight":"shares=1024,weight=100"}`,
	`{"cpu_weight":" cpu-shares = 500 "}`:              `{"cpu_weight":"shares=500,weight=58"}`,
	`{"cpu_weight":"weight=19, shares=500"}`:           `{"cpu_weight":"shares=500,weight=19"}`,
	`{"io_max":[{"device":"8:0","read_iops":50}]}`:     `{"io_max":[{"device":"8:0","read_iops":"50"}]}`,
	`{"io_max":[{"device":"8:0","write_bps":"10mb"}]}`: `{"io_max":[{"device":"8:0","write_bps":"10485760"}]}`,
	`{"hugetlb":{"2097152":4194304}}`:                  `{"hugetlb":{"2097152":"4194304"}}`,
}

// These need ParseLimits.
var typedLimits = map[string]string{
	`{"cpu_quota":"50ms","cpu_period":"1sec","cpu_burst":"500 usec"}`: `{"cpu_quota":50000000,"cpu_period":1000000000,"cpu_burst":500000}`,
	`{"cpu_quota":"20%"}`:                                    `{"cpu_quota":20000000,"cpu_period":100000000}`,
	`{"cpu_quota":"250%","cpu_period":"10ms"}`:               `{"cpu_quota":25000000,"cpu_period":10000000}`,
	`{"cpu_quota":"infinity","cpu_burst":0}`:                 `{"cpu_quota":-1,"cpu_burst":0}`,
	`{"cpu_quota":null,"swappiness":null}`:                   `{}`,
	`{"swappiness":"0","io_weight":"500","oom_group":"Yes"}`: `{"swappiness":0,"oom_group":true,"io_weight":500}`,
	`{"cpu_period":1e8,"io_weight":200.0}`:                   `{"cpu_period":100000000,"io_weight":200}`,
	`{"oom_group":0}`:                                        `{"oom_group":false}`,
	`{"hugetlb":{"2MB":"100Mi","1Gi":0}}`:                    `{"hugetlb":{"1073741824":"0","2097152":"104857600"}}`,
	`{"files":{"cpu.idle":1}}`:                               `{"files":{"cpu.idle":"1"}}`,
	"\ufeff{\r\n\"PIDS_MAX\": 5\r\n}\r\n":                    `{"pids_max":"5"}`,
}

func TestLimitsAsPeopleTypeThem(t *testing.T) {
	for typed, clean := range typedValues {
		var l limits
		must.NoError(t, json.Unmarshal([]byte(typed), &l))
		must.Eq(t, clean, jsonOf(t, l))
	}
	for _, table := range []map[string]string{typedValues, typedLimits} {
		for typed, clean := range table {
			l, err := cgroupslib.ParseLimits([]byte(typed))
			must.NoError(t, err)
			must.Eq(t, clean, jsonOf(t, l))
		}
	}
	for _, v2 := range []bool{false, true} {
		l, err := cgroupslib.ParseLimits([]byte(jsonOf(t, everyLimit(v2))))
		must.NoError(t, err)
		must.Eq(t, everyLimit(v2), l)
	}
}

func TestAmbiguousLimitsNameTheCause(t *testing.T) {
	for typed, cause := range map[string]string{
		`{"cpu_weight":1024}`:                "write shares=1024 or weight=1024",
		`{"cpu_weight":"100"}`:               "v1 shares or a v2 weight",
		`{"memory_max":"50%"}`:               "does not say of what",
		`{"memory_max":"1,5G"}`:              "decimals or thousands",
		`{"memory_max":true}`:                "not an amount",
		`{"pids_max":1.5}`:                   "not an amount",
		`{"cpu_quota":50000}`:                "a bare number is in nanoseconds",
		`{"cpu_quota":"500m"}`:               "minutes or thousandths of a core",
		`{"cpu_quota":1.5}`:                  "such as 150%",
		`{"cpu_quota":"-1ns"}`:               "cpu_quota",
		`{"cpu_quota":"NaN%"}`:               "a share of one core",
		`{"oom_group":"maybe"}`:              "true or false",
		`{"hugetlb":{"2M":1,"2097152":2}}`:   "only once",
		`{"memory":"1G"}`:                    `unknown field "memory"`,
		`{"io_max":[{"device":"sda"}]}`:      "absolute path",
		`{"files":{"cpu.idle":{"value":1}}}`: "not a list or an object",
		`{} {}`:                              "more after",
		``:                                   "EOF",
	} {
		_, err := cgroupslib.ParseLimits([]byte(typed))
		must.ErrorIs(t, err, fs.ErrInvalid, must.Sprint(typed))
		must.ErrorContains(t, err, cause)
	}
}

// What is parsed is written in a form that parses to the same.
func FuzzParseLimits(f *testing.F) {
	for _, table := range []map[string]string{typedValues, typedLimits} {
		for typed := range table {
			f.Add([]byte(typed))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		l, err := cgroupslib.ParseLimits(data)
		if err != nil {
			must.ErrorIs(t, err, fs.ErrInvalid)
			return
		}
		again, err := cgroupslib.ParseLimits([]byte(jsonOf(t, l)))
		must.NoError(t, err)
		must.Eq(t, jsonOf(t, l), jsonOf(t, again))
	})
}

func TestControllersAsPeopleTypeThem(t *testing.T) {
	host := cgrouptest.New(t, cgroupslib.V1).Host()
	for _, list := range []string{"cpu,memory", "cpu memory", " CPU, blkio\n"} {
		must.NoError(t, failure(host.Claim(t.Context(), "parent", cgroupslib.RequireDelegated(list))))
	}
	for _, list := range []string{"", ",", "cpu,nonsense"} {
		must.ErrorIs(t, failure(host.Claim(t.Context(), "parent", cgroupslib.RequireDelegated(list))), fs.ErrInvalid)
	}
	g, err := host.OpenAt(cgroupslib.Location{V1: map[string]string{"cpu,memory": "/parent"}})
	must.NoError(t, err)
	must.MapContainsKeys(t, g.Location().V1, []string{"cpu", "memory"})
}

func TestHugeInputGetsAShortError(t *testing.T) {
	huge := strings.Repeat("x", 64<<10)
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		host := cgrouptest.New(t, mode).Host()
		parent := testcg.ParentOn(t, host)
		at := pick(mode == cgroupslib.V2, cgroupslib.Location{V1: map[string]string{"cpu": huge}}, cgroupslib.Location{V2: huge})
		for i, err := range []error{
			failure(host.Open(huge)), failure(host.OpenAt(at)), failure(host.OpenAt(cgroupslib.Location{V1: map[string]string{huge: "/"}})),
			failure(host.Claim(t.Context(), huge)), failure(host.ClaimLocation(huge)),
			failure(host.ClaimLocation("a", cgroupslib.Under(huge))), failure(host.ClaimLocation("a", cgroupslib.At(at))),
			failure(host.ClaimLocation("a", cgroupslib.RequireDelegated(huge))),
			failure(cgroupslib.Detect(cgroupslib.WithMountPoint(huge))), failure(cgroupslib.Detect(cgroupslib.WithControllers(huge))),
			failure(nomad.Open(host, nomad.Task{AllocID: huge, Name: huge})), failure(nomad.Open(host, nomad.Task{AllocID: huge + "/"})),
			parent.Set(t.Context(), limits{IOMax: []cgroupslib.IOMax{{Device: "/" + huge}}}),
			parent.Set(t.Context(), limits{IOMax: make([]cgroupslib.IOMax, 10000)}),
			parent.Set(t.Context(), withFile(huge, huge)),
			failure(cgroupslib.ParseLimit(huge)), new(cgroupslib.CPUWeight).UnmarshalText([]byte(huge)),
			new(cgroupslib.Metric[uint64]).UnmarshalJSON([]byte(huge)),
			failure(cgroupslib.ParseLimits(make([]byte, 3*mib))), failure(cgroupslib.ParseLimits([]byte(`{"` + huge + `":1}`))),
		} {
			must.ErrorIs(t, err, fs.ErrInvalid, must.Sprint("call ", i))
			must.Less(t, 1000, len(err.Error()), must.Sprint("call ", i))
		}
	}
}
