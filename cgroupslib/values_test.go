package cgroupslib_test

import (
	"encoding/json"
	"io/fs"
	"math"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/cgroupslib"
)

func TestShares(t *testing.T) {
	for _, c := range []struct{ in, shares, weight, linear int64 }{
		{0, 0, 0, 0}, {math.MinInt64, 2, 1, 1}, {1, 2, 1, 1}, {2, 2, 1, 1}, {100, 100, 17, 4}, {500, 500, 58, 19},
		{1024, 1024, 100, 39}, {10000, 10000, 627, 382}, {262144, 262144, 10000, 10000},
		{300000, 262144, 10000, 10000}, {math.MaxInt64, 262144, 10000, 10000},
	} {
		curve, line := cgroupslib.Shares(c.in), cgroupslib.LinearShares(c.in)
		must.Eq(t, []int64{c.shares, c.weight, c.shares, c.linear}, []int64{curve.Shares(), curve.Weight(), line.Shares(), line.Weight()})
	}
}

func TestWeight(t *testing.T) {
	for in, want := range map[int64][2]int64{0: {0, 0}, -5: {2, 1}, 1: {2, 1}, 100: {1024, 100}, 10000: {262144, 10000}, math.MaxInt64: {262144, 10000}} {
		must.Eq(t, want, [2]int64{cgroupslib.Weight(in).Shares(), cgroupslib.Weight(in).Weight()})
	}
	rapid.Check(t, func(t *rapid.T) {
		weight := rapid.Int64Range(1, 10000).Draw(t, "weight")
		must.Eq(t, weight, cgroupslib.Shares(cgroupslib.Weight(weight).Shares()).Weight())
		shares := rapid.Int64Range(1, 300000).Draw(t, "shares")
		must.Between(t, 0, cgroupslib.Shares(shares+1).Weight()-cgroupslib.Shares(shares).Weight(), 1)
	})
}

func TestParseLimit(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "010": 10, "100": 100, "100b": 100, "64M": 64 * mib, "64MiB": 64 * mib, "64Mi": 64 * mib, " 64 mb\r\n": 64 * mib,
		"1.5g": 1536 * mib, ".5k": 512, "0.1k": 102, "2.0": 2, "1T": 1 << 40, "8191p": 8191 << 50,
		"9223372036854775807": math.MaxInt64, "-1": -1, "max": -1, "MAX": -1, "unlimited": -1,
		"Infinity": -1, "inf": -1, "129e6": 129e6, "6.7108864E+7": 64 * mib, "1Ei": 1 << 60, "64K": 64 << 10, "2 GB": 2 << 30,
	} {
		got, err := cgroupslib.ParseLimit(text)
		must.NoError(t, err)
		must.Eq(t, cgroupslib.Max(want), got, must.Sprint(text))
	}
	for _, text := range []string{
		"-2", "-1m", "+1", "m", ".", "1.5", "1,5g", "1.2.3k", "1e-3", "1e99", "e3", "1.25e1", "50%", "8e", "0x10", "1_000", "1 000", "64x", "64mm", "64ib", "NaN", "8192p",
		"9223372036854775808", strings.Repeat("9", 100), "0." + strings.Repeat("0", 30) + "1k",
	} {
		must.ErrorIs(t, failure(cgroupslib.ParseLimit(text)), fs.ErrInvalid, must.Sprint(text))
	}
}

func FuzzParseLimit(f *testing.F) {
	for _, seed := range []string{"64MiB", "1.5g", "max", "", "8191.999p", "1.29e8"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		l, err := cgroupslib.ParseLimit(text)
		n, _ := l.Value()
		if err != nil || n <= 0 {
			must.GreaterEq(t, -1, n)
			return
		}
		// The same sum, done slowly.
		text = strings.ToLower(strings.TrimSpace(text))
		number := strings.TrimRight(text, "kmgtpeib")
		exact, ok := new(big.Rat).SetString("0" + strings.TrimSpace(number))
		must.True(t, ok)
		unit := 1 + strings.IndexAny("kmgtpe", text[len(number):])
		want := new(big.Int).Lsh(exact.Num(), uint(10*unit))
		must.Eq(t, want.Div(want, exact.Denom()).String(), l.String())
	})
}

func TestLimitsSurviveJSON(t *testing.T) {
	want := limits{
		CPUWeight: cgroupslib.LinearShares(500), CPUQuota: cgroupslib.Unlimited, CPUBurst: new(time.Duration), MemoryMax: unlimited,
		SwapMax: cgroupslib.Max(0), OOMGroup: new(false), IOMax: []cgroupslib.IOMax{{Device: "8:0", ReadBPS: cgroupslib.Max(9)}},
		HugeTLB: map[int64]cgroupslib.Limit{2 * mib: cgroupslib.Max(0)},
	}
	data, err := json.Marshal(want)
	must.NoError(t, err)
	var got limits
	must.NoError(t, json.Unmarshal(data, &got))
	must.Eq(t, want, got)
	for _, bad := range []string{"500", "shares=1,weight=1", "shares=2,weight=0", "shares=2,weight=10001", "weight=2,weight=3", "idle", "500m", "shares", "shares=-2"} {
		must.ErrorIs(t, new(cgroupslib.CPUWeight).UnmarshalText([]byte(bad)), fs.ErrInvalid)
	}
}

var badLimits = map[string]limits{
	"CPUQuota is 999µs: want 1ms to":             {CPUQuota: 999 * time.Microsecond},
	"CPUQuota is -2ns":                           {CPUQuota: -2},
	"CPUPeriod is 2s: want 1ms to 1s":            {CPUPeriod: 2 * time.Second},
	"CPUBurst is 2ms: want 0s to 1ms":            {CPUQuota: time.Millisecond, CPUBurst: new(2 * time.Millisecond)},
	"MemoryMax is -2: want 0 to":                 {MemoryMax: cgroupslib.Max(-2)},
	"MemoryHigh is -2":                           {MemoryHigh: cgroupslib.Max(-2)},
	"MemoryLow is -2":                            {MemoryLow: cgroupslib.Max(-2)},
	"MemoryMin is -2":                            {MemoryMin: cgroupslib.Max(-2)},
	"SwapMax is -2":                              {SwapMax: cgroupslib.Max(-2)},
	"Swappiness is 201: want 0 to 200":           {Swappiness: new(201)},
	"PidsMax is 4194305: want 0 to 4194304":      {PidsMax: cgroupslib.Max(4194305)},
	"IOWeight is 10001: want 1 to 10000":         {IOWeight: 10001},
	`IOMax[0].Device: "sda"`:                     {IOMax: []cgroupslib.IOMax{{Device: "sda"}}},
	"IOMax[0].Device: ":                          {IOMax: []cgroupslib.IOMax{{Device: "/dev/null"}}},
	"IOMax[0].ReadBPS is 0: want 2 to":           {IOMax: []cgroupslib.IOMax{{Device: "8:0", ReadBPS: cgroupslib.Max(0)}}},
	"HugeTLB page size is 3000000: want a power": {HugeTLB: map[int64]cgroupslib.Limit{3000000: unlimited}},
}

func TestStatsSurviveJSON(t *testing.T) {
	var want cgroupslib.Stats
	want.CPU.Total = cgroupslib.Metric[time.Duration]{Value: time.Second, Valid: true}
	want.Memory.Current = cgroupslib.Metric[uint64]{Value: math.MaxUint64, Valid: true}
	want.Memory.Swap.Valid = true
	want.Pressure.IO.Some.Avg10 = cgroupslib.Metric[float64]{Value: 0.25, Valid: true}
	data, err := json.Marshal(want)
	must.NoError(t, err)
	must.StrContains(t, string(data), `"current":18446744073709551615,"peak":null,"anon":null,"file":null,"swap":0,`)
	var got cgroupslib.Stats
	must.NoError(t, json.Unmarshal(data, &got))
	must.Eq(t, want, got)
}

func TestCPUSince(t *testing.T) {
	at := func(wall, cpu time.Duration) (s cgroupslib.Stats) {
		s.Time, s.CPU.Total = time.Unix(0, 0).Add(wall), cgroupslib.Metric[time.Duration]{Value: cpu, Valid: true}
		return s
	}
	use := at(3*time.Second, 4*time.Second).CPUSince(at(time.Second, time.Second))
	must.Eq(t, "150 3000 - -", use.Percent.String()+" "+use.MHz(2000).String()+" "+use.UserPercent.String()+" "+use.MHz(0).String())
	must.False(t, at(time.Second, 1).CPUSince(cgroupslib.Stats{}).Percent.Valid)

	rapid.Check(t, func(t *rapid.T) {
		draw := func(name string) time.Duration { return time.Duration(rapid.Int64Min(0).Draw(t, name)) }
		then, now := at(draw("then"), draw("used then")), at(draw("now"), draw("used now"))
		percent := now.CPUSince(then).Percent
		must.Eq(t, now.Time.After(then.Time) && now.CPU.Total.Value >= then.CPU.Total.Value, percent.Valid)
		must.GreaterEq(t, 0, percent.Value)
	})
}
