// Package procstest is for the tests of task drivers. It has a host in memory, on which
// tasks are scripts, and for Linux badly behaved real workloads and a leak check.
//
// # A host in memory
//
// [NewHost] puts a made-up machine behind the real types of package procs. Have the code
// under test call the methods of a *procs.Host, which is nil in production, and give it
// this one:
//
//	host := procstest.NewHost(t)
//	host.Install("web", procstest.Script{Stdout: "listening\n", IgnoreSignals: true})
//	driver := NewDriver(host.Host)
//
// A [Script] says what a program does. The test can also steer a [Process] that has
// started, read its Spec, and play [Host.Restart] and [Host.Reboot].
//
// It works on every system, js/wasm included, with the fakes of cgrouptest and netnstest,
// and under testing/synctest, where an hour's grace takes no time. Each Host is
// independent, so tests may run in parallel. One suite of tests holds it and real kernels
// to the same behaviour.
//
// State directories and logs are real files: put them in t.TempDir, and read them through
// the Host. Nothing else is real. A Spec is checked as on Linux, but its user, Dir, rlimits,
// sandbox and extra files are only recorded; so is a NetNS that is not from netnstest. A
// real cgroup is refused. A script runs on when it is frozen or sent SIGSTOP. Adopt takes
// only the main process of one of the Host's tasks. On Windows a stream cannot be an
// os.Pipe, and Task.ForwardSignals needs Linux.
//
// A supervisor is no process, so SupervisorCgroup stays empty. The owner and mode of a
// StateDir are not checked. Streams have no buffer: Stdin is read only when the script reads,
// and a failure to read it goes to the script and not to Wait. Under synctest use io.Pipe,
// since a wait on an os.Pipe holds up the clock, and close it before the test ends.
//
// # Real workloads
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
// A workload needs no privilege, Linux 5.3 and /proc. On other systems [New] and
// [CheckLeaks] skip the test.
//
// Each process of a workload is a Go program, with several threads and some
// megabytes of memory: allow for that in limits. A process that is stopped or
// frozen when the test binary crashes exits only once it is continued.
package procstest
