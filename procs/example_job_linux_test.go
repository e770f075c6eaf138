package procs_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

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
