package main

import (
	"strings"
	"testing"
	"time"

	assert "github.com/shoenig/test/must"
)

func TestRatioIsToTheBestPeer(t *testing.T) {
	ours, slow, fast := result{"", time.Millisecond}, result{"slow", time.Second}, result{"fast", 7500 * time.Microsecond}
	var out strings.Builder
	printTable(&out, []line{compare("a", ours, result{}, slow, fast), compare("b", ours, result{"", 900}, fast), cost("c", "1 MiB")})
	assert.Eq(t, `| Work | corral | Best other way | Floor | Other ÷ corral |
|---|---|---|---|---|
| a | 1.00 ms | 7.50 ms (fast) |  | 7.50× |
| b | 1.00 ms | 7.50 ms (fast) | 900 ns | 7.50× |
| c | 1 MiB |  |  |  |

`, out.String())
}

func TestRaceShufflesAndLeavesOutTheRehearsal(t *testing.T) {
	var order string
	entrant := func(name string, laps ...time.Duration) contender {
		return contender{name, func(l *lap) { order, l.took, laps = order+name, laps[0], laps[1:] }}
	}
	got := schedule{rounds: 3}.race(entrant("a", 1000, 1, 9, 2), entrant("b", 1000, 7, 5, 6))
	assert.Eq(t, "ab"+"ba"+"ab"+"ba", order)
	assert.SliceEqOp(t, []result{{"a", 2}, {"b", 6}}, got)
}

func TestUnknownRowIsRefused(t *testing.T) {
	_, err := selectRows("cpuset,nope")
	assert.ErrorContains(t, err, `no row "nope"`)
}
