package procstest_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/procstest"
)

// exampleT stands in for a *testing.T.
type exampleT struct{ testing.TB }

func (exampleT) Cleanup(func())  {}
func (exampleT) TempDir() string { return "" }

// A task ends while its driver is down, and the next driver learns how.
func ExampleNewHost() {
	ctx, host := context.Background(), procstest.NewHost(exampleT{})
	host.Install("backup", procstest.Script{})
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.Remove(dir) //nolint:errcheck // a test has t.TempDir
	stateDir := filepath.Join(dir, "backup")

	if _, err := host.Start(ctx, procs.Spec{Argv: []string{"backup"}, User: "nobody", StateDir: stateDir}); err != nil {
		log.Print(err)
		return
	}
	process := host.Last()
	fmt.Println("started as", process.Spec().User)

	host.Restart()
	process.Exit(3)

	task, err := host.Recover(ctx, stateDir)
	if err != nil {
		log.Print(err)
		return
	}
	defer task.Close()
	exit, err := task.Wait(ctx)
	fmt.Println(exit.Reason, exit.Code, err)
	fmt.Println(host.Destroy(ctx, stateDir), host.Running())
	// Output:
	// started as nobody
	// exited 3 <nil>
	// <nil> []
}

// A program that shuts down cleanly when it is asked to.
func ExampleScript() {
	ctx, host := context.Background(), procstest.NewHost(exampleT{})
	host.Install("web", procstest.Script{
		IgnoreSignals: true,
		Run: func(ctx context.Context, p *procstest.Process) int {
			if p.NextSignal(ctx) == syscall.SIGTERM {
				_, _ = fmt.Fprintln(p.Stdout(), "shutting down")
			}
			return 0
		},
	})

	var out strings.Builder
	task, err := host.Start(ctx, procs.Spec{Argv: []string{"/usr/bin/web"}, Stdout: &out})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()
	exit, err := task.Stop(ctx, nil, time.Minute)
	fmt.Print(out.String())
	fmt.Println(exit.Reason, exit.Code, err)
	// Output:
	// shutting down
	// stopped 0 <nil>
}
