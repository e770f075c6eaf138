package backoff_test

import (
	"math"
	"math/big"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/backoff"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const forever = time.Duration(math.MaxInt64)

var (
	edgeDurations = []time.Duration{math.MinInt64, -1, 0, 1, 2, 3, time.Second, time.Hour, 1 << 62, forever - 1, forever}
	edgeAttempts  = []uint64{0, 1, 2, 23, 24, 31, 32, 33, 62, 63, 64, 65, 1 << 32, math.MaxInt64, math.MaxUint64}
	edgeJitters   = []float64{math.NaN(), math.Inf(-1), -1, 0, math.SmallestNonzeroFloat64, 0.5, math.Nextafter(1, 0), 1, 2, math.MaxFloat64, math.Inf(1)}
)

// exact is Delay in numbers that cannot overflow.
func exact(base, limit time.Duration, attempt uint64) time.Duration {
	n := new(big.Int).Lsh(big.NewInt(int64(base)), uint(min(attempt, 100)))
	if n.Cmp(big.NewInt(int64(limit))) > 0 {
		return max(limit, 0)
	}
	if n.Sign() < 0 {
		return 0
	}
	return time.Duration(n.Int64())
}

func TestDelayAtTheEdges(t *testing.T) {
	for _, base := range edgeDurations {
		for _, limit := range edgeDurations {
			var previous time.Duration
			for _, attempt := range edgeAttempts {
				got := backoff.Delay(base, limit, attempt)
				must.Eq(t, exact(base, limit, attempt), got, must.Sprint(base, limit, attempt))
				must.Between(t, previous, got, max(limit, 0))
				previous = got
			}
		}
	}
}

func TestDelayIsExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base := time.Duration(rapid.Int64().Draw(t, "base"))
		limit := time.Duration(rapid.Int64().Draw(t, "limit"))
		attempt := rapid.Uint64Range(0, 70).Draw(t, "attempt")
		must.Eq(t, exact(base, limit, attempt), backoff.Delay(base, limit, attempt))
	})
}

func TestPolicyDefaults(t *testing.T) {
	must.Eq(t, 100*time.Millisecond, backoff.Policy{}.Delay(0))
	must.Eq(t, 30*time.Second, backoff.Policy{}.Delay(math.MaxUint64))
	must.Eq(t, 200*time.Millisecond, backoff.Policy{Base: -1, Limit: -1}.Delay(1))
	must.Eq(t, time.Minute, backoff.Policy{Base: time.Minute}.Delay(3))
	must.Eq(t, time.Millisecond, backoff.Policy{Limit: time.Millisecond}.Delay(0))
}

func TestJitterStaysInBounds(t *testing.T) {
	for _, jitter := range edgeJitters {
		for _, base := range edgeDurations {
			for _, limit := range edgeDurations {
				for _, attempt := range []uint64{0, 24, 63, 64, math.MaxUint64} {
					p := backoff.Policy{Base: base, Limit: limit}
					plain := p.Delay(attempt)
					p.Jitter = jitter
					least := plain
					if jitter > 0 {
						least = 1
					}
					if got := p.Delay(attempt); got < least || got > plain {
						t.Fatalf("%+v, attempt %d: %d is outside %d..%d", p, attempt, got, least, plain)
					}
				}
			}
		}
	}
}

func TestJitterSpreadsAtTheLimit(t *testing.T) {
	for _, limit := range []time.Duration{time.Second, forever} {
		p := backoff.Policy{Limit: limit, Jitter: 0.25}
		low, high := forever, time.Duration(0)
		for range 1000 {
			d := p.Delay(math.MaxUint64)
			low, high = min(low, d), max(high, d)
		}
		// Missing a fifth of the range 1,000 times has a chance of 1e-97.
		must.Between(t, 0.75, float64(low)/float64(limit), 0.80)
		must.Between(t, 0.95, float64(high)/float64(limit), 1)
	}
}

func BenchmarkPolicyDelay(b *testing.B) {
	p := backoff.Policy{Jitter: 0.5}
	for b.Loop() {
		p.Delay(5)
	}
}
