package procs_test

import (
	"fmt"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs"
)

var (
	goodSignalNames = map[string]syscall.Signal{
		"TERM": unix.SIGTERM, "sigterm": unix.SIGTERM, "SigKill": unix.SIGKILL, "15": 15, "1": 1, "32": 32, "64": 64,
		"usr1": unix.SIGUSR1, "IOT": unix.SIGABRT, "SIGCLD": unix.SIGCHLD, "poll": unix.SIGIO,
		"RTMIN": 34, "RTMIN+0": 34, "RTMIN+3": 37, "sigrtmin+30": 64, "RTMAX": 64, "SIGRTMAX-1": 63, "RTMAX-30": 34,
	}
	badSignalNames = []string{
		"", "0", "65", "271", "-9", "+9", "0x9", "1_0", "SIG", "SIG15", "SIGSIGTERM", " TERM", "TERM\n", "TERM\x00", "ſigterm", "kıll",
		"RTMIN+", "RTMIN3", "RTMIN-1", "RTMIN++1", "RTMIN+31", "RTMAX+1", "RTMAX-31", "RTMAX--1", "RTMIN+18446744073709551617",
	}
)

func TestParseSignal(t *testing.T) {
	for name, want := range goodSignalNames {
		got, err := procs.ParseSignal(name)
		must.NoError(t, err)
		must.Eq(t, want, got, must.Sprint(name))
	}
	for want := syscall.Signal(1); want < 32; want++ {
		got, err := procs.ParseSignal(unix.SignalName(want))
		must.NoError(t, err)
		must.Eq(t, want, got)
	}
	for _, name := range badSignalNames {
		_, err := procs.ParseSignal(name)
		must.ErrorIs(t, err, fs.ErrInvalid, must.Sprintf("%q", name))
	}
}

// FuzzParseSignal compares the parser with a table of every spelling.
func FuzzParseSignal(f *testing.F) {
	table := map[string]syscall.Signal{}
	add := func(name string, sig syscall.Signal) { table[name], table["SIG"+name] = sig, sig }
	for sig := syscall.Signal(1); sig <= 64; sig++ {
		table[strconv.Itoa(int(sig))] = sig
		if sig < 32 {
			add(unix.SignalName(sig)[len("SIG"):], sig)
		} else if sig >= 34 {
			add(fmt.Sprintf("RTMIN+%d", sig-34), sig)
			add(fmt.Sprintf("RTMAX-%d", 64-sig), sig)
		}
	}
	for alias, sig := range map[string]syscall.Signal{"IOT": unix.SIGABRT, "CLD": unix.SIGCHLD, "POLL": unix.SIGIO, "RTMIN": 34, "RTMAX": 64} {
		add(alias, sig)
	}
	for name := range goodSignalNames {
		f.Add(name)
	}
	for _, name := range badSignalNames {
		f.Add(name)
	}
	lower, zeros := regexp.MustCompile(`[a-z]+`), regexp.MustCompile(`(^|[+-])0+([0-9])`)
	f.Fuzz(func(t *testing.T, name string) {
		want, known := table[zeros.ReplaceAllString(lower.ReplaceAllStringFunc(name, strings.ToUpper), "$1$2")]
		got, err := procs.ParseSignal(name)
		must.Eq(t, known, err == nil)
		must.Eq(t, want, got)
	})
}

func ExampleParseSignal() {
	for _, name := range []string{"TERM", "sigterm", "15", "RTMIN+3", "TERMINATE"} {
		sig, err := procs.ParseSignal(name)
		fmt.Println(int(sig), err)
	}
	// Output:
	// 15 <nil>
	// 15 <nil>
	// 15 <nil>
	// 37 <nil>
	// 0 procs: parse signal "TERMINATE": invalid argument
}
