package testenv

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
)

// programFlag starts the argument that selects a program. It is an argument
// because a workload often has no environment.
const programFlag = "-testenv.program="

var programs sync.Map // name to func()

// Program registers a workload for [Command]. Call it from init, or from
// TestMain before [Main]. The workload finds its arguments in os.Args[1:], and
// its process exits with 0 when f returns.
func Program(name string, f func()) {
	if _, taken := programs.LoadOrStore(name, f); taken {
		panic("testenv: two programs are named " + name)
	}
}

// Command returns the command line that runs a [Program] in a new process of
// this test binary. It works in any directory and with no environment.
func Command(name string, args ...string) []string {
	if _, ok := programs.Load(name); !ok {
		panic("testenv: no program is named " + name)
	}
	self, err := os.Executable()
	if err != nil {
		panic(err)
	}
	return append([]string{self, programFlag + prefix() + ":" + name}, args...)
}

// selectedProgram undoes Command.
func selectedProgram() (name, run string, ok bool) {
	if len(os.Args) < 2 {
		return "", "", false
	}
	value, ok := strings.CutPrefix(os.Args[1], programFlag)
	run, name, _ = strings.Cut(value, ":")
	return name, run, ok
}

// runProgram returns only if the command line selects no program.
func runProgram() {
	name, _, ok := selectedProgram()
	if !ok {
		return
	}
	f, ok := programs.Load(name)
	if !ok {
		fatal(fmt.Errorf("no program is named %q", name))
	}
	os.Args = append([]string{os.Args[0]}, os.Args[2:]...)
	f.(func())()
	syscall.Exit(0) // os.Exit would idle for a second under the race detector
}
