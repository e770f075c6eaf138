package procs_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs"
)

func ExampleReason() {
	ctx := context.Background()
	task, err := procs.Start(ctx, procs.Spec{Argv: []string{"sleep", "600"}, Timeout: 50 * time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()

	exit, err := task.Wait(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(exit.Reason, exit.Code)
	fmt.Println("CPU time is known:", exit.Usage.CPUTime.Valid)
	// Output:
	// timed_out 137
	// CPU time is known: true
}

func ExampleReadLog() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "logs")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it is only an example's

	output := &procs.Log{Path: filepath.Join(dir, "output"), MaxBytes: 1 << 20, MaxFiles: 3}
	task, err := procs.Start(ctx, procs.Spec{
		Argv:      []string{"sh", "-c", "echo building; echo failed >&2"},
		StdoutLog: output,
		StderrLog: output,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()

	if err := procs.ReadLog(ctx, output.Path, os.Stdout, procs.Follow(task)); err != nil {
		log.Fatal(err)
	}
	// Output:
	// building
	// failed
}

// The task writes its result to a pipe of its own, descriptor 3.
func ExampleSpec_extraFiles() {
	result, theirs, err := os.Pipe()
	if err != nil {
		log.Fatal(err)
	}
	defer result.Close()
	task, err := procs.Start(context.Background(), procs.Spec{
		Argv:       []string{"sh", "-c", "umask >&3"},
		Umask:      new(fs.FileMode(0o027)),
		ExtraFiles: []*os.File{theirs},
	})
	theirs.Close()
	if err != nil {
		log.Print(err)
		return
	}
	defer task.Close()

	text, err := io.ReadAll(result) // ends when the task has closed it
	if err == nil {
		_, err = task.Wait(context.Background())
	}
	fmt.Println(strings.TrimSpace(string(text)), err)
	// Output: 0027 <nil>
}

// A job gets a second of CPU time, then SIGTERM, and five seconds later SIGKILL. This needs
// the right to make cgroups.
func ExampleSpec_cpuTime() {
	ctx := context.Background()
	host, err := cgroupslib.Detect()
	if err != nil {
		log.Fatal(err)
	}
	parent, err := host.Claim(ctx, "my-runner")
	if err != nil {
		log.Fatal(err)
	}
	defer parent.Remove(ctx) //nolint:errcheck // it is only an example's
	spec := procs.Spec{Argv: []string{"sh", "-c", "while :; do :; done"}, CPUTime: time.Second, TimeLimitGrace: 5 * time.Second}
	if spec.Cgroup, err = parent.Create(ctx, "job", cgroupslib.Limits{}); err != nil {
		log.Print(err)
		return
	}
	task, err := procs.Start(ctx, spec)
	if err != nil {
		log.Print(err)
		return
	}
	defer task.Close()

	exit, err := task.Wait(ctx)
	fmt.Println(exit.Reason, "after", exit.Usage.CPUTime.Value, err)
}
