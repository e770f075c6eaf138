// Package procstest provides badly behaved workloads and a leak check, for the
// tests of task drivers.
//
// [New] turns a [Behavior] into a command line. Start it with the code under
// test, wait until it is ready, and see what survives:
//
//	procstest.CheckLeaks(t)
//	w := procstest.New(t, procstest.Behavior{IgnoreSignals: true, Daemon: true})
//	task, err := procs.Start(ctx, procs.Spec{Argv: w.Argv()})
//	...
//	_, err = w.Ready(ctx)
//	...
//	_, err = task.Stop(ctx, syscall.SIGTERM, time.Second)
//	...
//	if pids := w.Running(); len(pids) > 0 {
//		t.Errorf("%v survived", pids)
//	}
//
// A workload is the test binary, run again. This package takes over in its init
// function, so TestMain needs no change, but the init functions of other
// packages may run first. A workload needs no environment or descriptor, and
// reports to the test over a Unix socket in the temporary directory, from any
// network namespace and as any user. Its processes exit when that socket closes,
// even if the test binary crashes.
//
// # Privilege and kernel
//
// It needs no privilege, Linux 5.3 and /proc. On other systems [New] and
// [CheckLeaks] skip the test.
//
// # What it does not promise
//
// Each process of a workload is a Go program, with several threads and some
// megabytes of memory: allow for that in limits. A process that is stopped or
// frozen when the test binary crashes exits only once it is continued.
package procstest
