package procstest

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var (
	leakGrace = 5 * time.Second

	// leakChecks counts the checks in force. A workload's cleanup runs before
	// theirs, so it must itself report the processes that it is about to kill.
	leakChecks atomic.Int32
)

// An inventory maps the identity of each thing that can leak to a description.
type inventory map[string]string

func checkLeaks(tb testing.TB) {
	tb.Helper()
	// The runtime opens its poller on first use, and never closes it.
	if r, w, err := os.Pipe(); err == nil {
		_, _ = r.Close(), w.Close()
	}
	before, err := takeInventory()
	if err != nil {
		tb.Fatalf("procstest: check leaks: %v", err)
	}
	leakChecks.Add(1)
	tb.Cleanup(func() {
		tb.Helper()
		defer leakChecks.Add(-1)
		var leaks inventory
		eventually(leakGrace, func() bool {
			leaks, err = takeInventory()
			maps.DeleteFunc(leaks, func(id, _ string) bool { return before[id] != "" })
			return err == nil && len(leaks) == 0
		})
		if err != nil {
			tb.Errorf("procstest: check leaks: %v", err)
		}
		for _, leak := range slices.Sorted(maps.Values(leaks)) {
			tb.Errorf("procstest: leaked %s", leak)
		}
	})
}

func takeInventory() (inventory, error) {
	inv := inventory{}
	inv.addGoroutines()
	return inv, errors.Join(inv.addDescriptors(), inv.addChildren())
}

func (inv inventory) addGoroutines() {
	buf := make([]byte, 64<<10)
	n := runtime.Stack(buf, true)
	for ; n == len(buf); n = runtime.Stack(buf, true) {
		buf = make([]byte, 2*n)
	}
	for stack := range strings.SplitSeq(string(buf[:n]), "\n\n") {
		// Package os/signal keeps a goroutine for good, and the runtime shows
		// its own while they run finalizers.
		if strings.Contains(stack, "\ncreated by os/signal.") || strings.Contains(stack, "\ncreated by runtime.") {
			continue
		}
		id, _, _ := strings.Cut(stack, " [")
		inv[id] = stack
	}
}

func (inv inventory) addDescriptors() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, e := range entries {
		// The listing's own descriptor is closed by now.
		path := "/proc/self/fd/" + e.Name()
		if target, err := os.Readlink(path); err == nil {
			// A file that was open before may be renamed or removed meanwhile.
			id := target
			if info, err := os.Stat(path); err == nil && strings.HasPrefix(target, "/") {
				st := info.Sys().(*syscall.Stat_t)
				id = fmt.Sprint(st.Dev, st.Ino)
			}
			inv[path+" "+id] = fmt.Sprintf("descriptor %s (%s)", e.Name(), target)
		}
	}
	return err
}

func (inv inventory) addChildren() error {
	self, err := os.Readlink("/proc/self")
	if err != nil {
		return err
	}
	entries, err := os.ReadDir("/proc")
	for _, e := range entries {
		if _, err := strconv.Atoi(e.Name()); err != nil {
			continue
		}
		data, _ := os.ReadFile("/proc/" + e.Name() + "/stat") // it may be gone
		stat := string(data)
		// The name may hold anything. State, parent and, 20th, start time follow.
		end := strings.LastIndexByte(stat, ')') + 1
		fields := strings.Fields(stat[end:])
		if len(fields) < 20 || fields[1] != self {
			continue
		}
		kind := "child process "
		if fields[0] == "Z" {
			kind = "zombie "
		}
		inv["process "+e.Name()+" "+fields[19]] = kind + stat[:end]
	}
	return err
}

// eventually reports whether cond became true within limit.
func eventually(limit time.Duration, cond func() bool) bool {
	deadline := time.Now().Add(limit)
	for delay := time.Millisecond; !cond(); delay = min(2*delay, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(delay)
	}
	return true
}
