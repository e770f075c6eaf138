package testenv

import (
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"
)

// An inventory maps the identity of each resource to its description.
type inventory map[string]string

// leakGrace is how long things that are on their way out get to go.
var leakGrace = 10 * time.Second

// resources lists what this run holds now.
func resources() (inventory, error) {
	held := inventory{}
	addGoroutines(held)
	return held, addKernelObjects(held)
}

// awaitLeaks describes what is held now, was not before, and does not go.
func awaitLeaks(before inventory) (leaks []string) {
	poll(leakGrace, func() bool {
		now, err := resources()
		if err != nil {
			fatal(err)
		}
		for id := range before {
			delete(now, id)
		}
		leaks = slices.Sorted(maps.Values(now))
		return len(leaks) == 0
	})
	return leaks
}

func addGoroutines(held inventory) {
	buf := make([]byte, 1<<16)
	n := runtime.Stack(buf, true)
	for n == len(buf) {
		buf = make([]byte, 4*len(buf))
		n = runtime.Stack(buf, true)
	}
	for stack := range strings.SplitSeq(string(buf[:n]), "\n\n") {
		// The first signal.Notify starts goroutines that never end.
		if strings.Contains(stack, "created by os/signal.Notify") || strings.Contains(stack, "runtime.ensureSigM") {
			continue
		}
		id, _, _ := strings.Cut(stack, " [")
		held[id] = stack
	}
}
