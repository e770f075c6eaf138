//go:build linux

package main

import (
	"math/rand/v2"
	"slices"
	"time"
)

// A contender does one piece of work, calls time around the part that counts,
// and checks the outcome outside it.
type contender struct {
	name string
	run  func(*lap)
}

// A lap is one run of a contender.
type lap struct {
	// rehearsal is set in the first round, which is not counted. Checks that would
	// disturb the work belong there.
	rehearsal bool
	took      time.Duration
}

func (l *lap) time(f func()) {
	start := time.Now()
	f()
	l.took += time.Since(start)
}

// timeEach is for work that is too short to time alone.
func (l *lap) timeEach(n int, f func()) {
	l.time(func() {
		for range n {
			f()
		}
	})
	l.took /= time.Duration(n)
}

// A schedule says how contenders take turns.
type schedule struct {
	rounds int
	burst  int           // laps in a turn; 0 means one
	idle   time.Duration // before each turn
	cold   bool          // no rehearsal, for work that takes seconds
}

// A result is a contender's median.
type result struct {
	name   string
	median time.Duration
}

// race gives each contender a turn in every round. The order is shuffled, so that
// drift and one contender's aftermath fall on all alike.
func (s schedule) race(contenders ...contender) []result {
	if !s.cold {
		for _, c := range contenders {
			c.run(&lap{rehearsal: true})
		}
	}
	laps := make([][]time.Duration, len(contenders))
	random := rand.New(rand.NewPCG(1, 1))
	for range s.rounds {
		for _, i := range random.Perm(len(contenders)) {
			time.Sleep(s.idle)
			for range max(s.burst, 1) {
				var l lap
				contenders[i].run(&l)
				laps[i] = append(laps[i], l.took)
			}
		}
	}
	results := make([]result, len(contenders))
	for i, c := range contenders {
		results[i] = result{c.name, median(laps[i])}
	}
	return results
}

func median(laps []time.Duration) time.Duration {
	sorted := slices.Sorted(slices.Values(laps))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
