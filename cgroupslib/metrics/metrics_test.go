package metrics_test

import (
	"encoding/json"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/metrics"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func asJSON(t *testing.T, v any) string {
	data, err := json.Marshal(v)
	must.NoError(t, err)
	return string(data)
}

func TestEveryFigureHasItsPlace(t *testing.T) {
	var s cgroupslib.Stats
	must.NoError(t, json.Unmarshal([]byte(`{
		"cpu": {"total": 1000, "user": 2000, "system": 3000, "throttled": 4000, "periods": 5, "throttled_periods": 6},
		"memory": {"current": 100, "peak": 110, "anon": 7, "file": 8, "swap": 9, "working_set": 60, "oom_events": 10, "oom_kills": 11},
		"pids": {"current": 12},
		"io": {"read_bytes": 13, "write_bytes": 14, "reads": 15, "writes": 16},
		"pressure": {
			"cpu": {"some": {"avg10": 0.1, "avg60": 0.2, "avg300": 0.3, "total": 17000}},
			"memory": {"some": {"total": 18000}, "full": {"total": 19000}},
			"io": {"some": {"total": 20000}, "full": {"total": 21000}}}}`), &s))
	l := cgroupslib.Limits{MemoryMax: cgroupslib.Max(200), SwapMax: cgroupslib.Max(30), PidsMax: cgroupslib.Max(22)}

	must.EqJSON(t, `{
		"cpu": {"usage": {"total": 1000, "user": 2000, "kernel": 3000}, "throttling": {"periods": 5, "throttled_periods": 6, "throttled_time": 4000}},
		"memory": {"rss": 7, "total_rss": 7, "cache": 8, "total_cache": 8, "inactive_file": 40, "total_inactive_file": 40,
			"usage": {"usage": 100, "max": 110, "limit": 200}, "swap": {"usage": 109, "limit": 230}, "kernel": {}, "kernel_tcp": {}},
		"memory_oom_control": {"oom_kill": 11},
		"pids": {"current": 12, "limit": 22},
		"blkio": {
			"io_service_bytes_recursive": [{"op": "Read", "value": 13}, {"op": "Write", "value": 14}],
			"io_serviced_recursive": [{"op": "Read", "value": 15}, {"op": "Write", "value": 16}]}}`, asJSON(t, metrics.V1(s, l)))
	must.EqJSON(t, `{
		"cpu": {"usage_usec": 1, "user_usec": 2, "system_usec": 3, "throttled_usec": 4, "nr_periods": 5, "nr_throttled": 6,
			"psi": {"some": {"avg10": 0.1, "avg60": 0.2, "avg300": 0.3, "total": 17}}},
		"memory": {"usage": 100, "max_usage": 110, "usage_limit": 200, "swap_usage": 9, "swap_limit": 30, "anon": 7, "file": 8, "inactive_file": 40,
			"psi": {"some": {"total": 18}, "full": {"total": 19}}},
		"memory_events": {"oom": 10, "oom_kill": 11},
		"pids": {"current": 12, "limit": 22},
		"io": {"usage": [{"rbytes": 13, "wbytes": 14, "rios": 15, "wios": 16}], "psi": {"some": {"total": 20}, "full": {"total": 21}}}}`, asJSON(t, metrics.V2(s, l)))
}

func TestWhatIsNotMeasuredIsNil(t *testing.T) {
	l := cgroupslib.Limits{MemoryMax: cgroupslib.Max(200)}
	must.Eq(t, "{}", asJSON(t, metrics.V1(cgroupslib.Stats{}, l)))
	must.Eq(t, "{}", asJSON(t, metrics.V2(cgroupslib.Stats{}, l)))
}
