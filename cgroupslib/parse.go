package cgroupslib

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

const maxLimitsJSON = 2 << 20

// ParseLimits reads up to 2 MiB of JSON as people type it, and validates it. It takes
// all that json.Unmarshal does, and also:
//
//   - a time with a unit, such as "50ms", "100us" or "1sec";
//   - a cpu_quota of "max" or "infinity", or a share of one core such as "150%";
//   - a page size of hugetlb with a unit, such as "2MB" or "1Gi";
//   - a number in quotes, and "yes", "no", "on", "off", 1 or 0 for oom_group.
//
// A key that is not a field's is an error, so that no limit is lost to a misspelling.
// Every error matches fs.ErrInvalid.
func ParseLimits(data []byte) (Limits, error) {
	l, err := parseLimits(data)
	if err == nil {
		err = l.Validate()
	}
	if err != nil {
		return Limits{}, errs.Invalidf("parse limits: %w", err)
	}
	return l, nil
}

// jsonText is a JSON string's content or, for any other value, its text. It is "" for null.
type jsonText string

func (t *jsonText) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("[")) || bytes.HasPrefix(data, []byte("{")) {
		return fmt.Errorf("%.40s: want a single value, not a list or an object", data)
	}
	*t = jsonText(strings.TrimSpace(unquote(data)))
	return nil
}

func parseLimits(data []byte) (Limits, error) {
	if len(data) > maxLimitsJSON {
		return Limits{}, fmt.Errorf("%d bytes: want at most %d", len(data), maxLimitsJSON)
	}
	// These fields hide those of Limits that have the same keys.
	var in struct {
		Limits
		Quota      jsonText            `json:"cpu_quota"`
		Period     jsonText            `json:"cpu_period"`
		Burst      jsonText            `json:"cpu_burst"`
		Swappiness jsonText            `json:"swappiness"`
		OOMGroup   jsonText            `json:"oom_group"`
		IOWeight   jsonText            `json:"io_weight"`
		HugeTLB    map[string]Limit    `json:"hugetlb"`
		Files      map[string]jsonText `json:"files"`
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&in); err != nil {
		return Limits{}, errors.New(cgfs.Short(err.Error()))
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return Limits{}, errors.New("there is more after the object")
	}

	l := in.Limits
	var failure error
	field := func(key string, text jsonText, parse func(string) error) {
		if text != "" && failure == nil {
			if err := parse(strings.ToLower(string(text))); err != nil {
				failure = fmt.Errorf("%s is %.40q: %w", key, text, err)
			}
		}
	}
	field("cpu_period", in.Period, func(s string) (err error) {
		l.CPUPeriod, err = parseTime(s)
		return err
	})
	field("cpu_quota", in.Quota, l.parseQuota)
	field("cpu_burst", in.Burst, func(s string) error {
		burst, err := parseTime(s)
		l.CPUBurst = &burst
		return err
	})
	field("swappiness", in.Swappiness, func(s string) error {
		n, err := parseCount(s)
		l.Swappiness = &n
		return err
	})
	field("io_weight", in.IOWeight, func(s string) error {
		n, err := parseCount(s)
		l.IOWeight = int64(n)
		return err
	})
	field("oom_group", in.OOMGroup, func(s string) error {
		on, ok := map[string]bool{"true": true, "yes": true, "on": true, "1": true, "false": false, "no": false, "off": false, "0": false}[s]
		if l.OOMGroup = &on; !ok {
			return errors.New("want true or false")
		}
		return nil
	})
	for key, limit := range in.HugeTLB {
		size, err := ParseLimit(key)
		if _, twice := l.HugeTLB[size.n]; err != nil || !size.finite() || twice {
			return Limits{}, fmt.Errorf("hugetlb has the page size %.40q: want one such as 2MB, and each only once", key)
		}
		l.HugeTLB = withEntry(l.HugeTLB, size.n, limit)
	}
	for file, value := range in.Files {
		l.Files = withEntry(l.Files, file, string(value))
	}
	return l, failure
}

func withEntry[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	if m == nil {
		m = map[K]V{}
	}
	m[key] = value
	return m
}

// wholeNumber also takes "100.0" and "1e8", which is how some programs write JSON.
func wholeNumber(s string) (n int64, ok bool) {
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		return n, true
	}
	f, err := strconv.ParseFloat(s, 64)
	return int64(f), err == nil && f == math.Trunc(f) && math.Abs(f) <= 1<<53
}

func parseCount(s string) (int, error) {
	n, ok := wholeNumber(s)
	if !ok || n != int64(int32(n)) {
		return 0, errors.New("want a whole number")
	}
	return int(n), nil
}

// parseQuota sets CPUQuota and, for a percentage, the CPUPeriod that it is a share of.
func (l *Limits) parseQuota(s string) (err error) {
	number, isShare := strings.CutSuffix(s, "%")
	switch {
	case meansUnlimited(s):
		l.CPUQuota = Unlimited
	case isShare:
		percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil || !(percent > 0 && percent <= 1e7) {
			return errors.New("want a share of one core, such as 150%")
		}
		if l.CPUPeriod == 0 {
			l.CPUPeriod = defaultPeriod
		}
		l.CPUQuota = max(time.Duration(math.Round(percent*float64(l.CPUPeriod)/100)), 1)
	default:
		l.CPUQuota, err = parseTime(s)
	}
	return err
}

// parseTime reads nanoseconds, or a time with the units of Go or systemd.
func parseTime(s string) (time.Duration, error) {
	if n, ok := wholeNumber(s); ok {
		return time.Duration(n), nil
	}
	if strings.HasSuffix(s, "m") {
		return 0, errors.New(`"m" could be minutes or thousandths of a core: write a time such as 50ms, or a quota such as 50%`)
	}
	d, err := time.ParseDuration(strings.NewReplacer("sec", "s", " ", "").Replace(s))
	if err != nil || d < 0 {
		return 0, errors.New("want a time such as 50ms, or for a quota a share of one core such as 150%")
	}
	return d, nil
}
