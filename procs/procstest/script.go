package procstest

import (
	"context"
	"time"
)

// A Script says what a program on a [Host] does. With the zero Script it runs until a
// signal or a method of its [Process] ends it.
type Script struct {
	// If either is set, the start fails with a procs.StartError that has them, and is rolled
	// back. The step is otherwise procs.StepExec, and the error fs.ErrPermission.
	FailStep string
	FailErr  error

	// IgnoreSignals lets it survive every signal but SIGKILL, from its start.
	// [Process.NextSignal] hands them to a Run that wants to handle one.
	IgnoreSignals bool

	// Daemon leaves a second process, in a session of its own, which outlives the main one
	// and treats signals as it does. Stop loses it where it would on Linux: see procs.ByTree.
	Daemon bool

	// Stdout and Stderr are printed first. If there is no Run, Start returns only after that,
	// so they must not go to a writer that blocks.
	Stdout, Stderr string

	// Run is the main process, on a goroutine of its own, and returns its exit code. The
	// context ends if the process does first; Run must then return, and its code is dropped.
	// If it calls t.Fatal, the process exits with 1.
	Run func(ctx context.Context, p *Process) (code int)
}

// ExitAfter returns a [Script.Run] that sleeps, and exits with code.
func ExitAfter(sleep time.Duration, code int) func(context.Context, *Process) int {
	return func(ctx context.Context, _ *Process) int {
		select {
		case <-time.After(sleep):
		case <-ctx.Done():
		}
		return code
	}
}
