// Package oomscore reads and sets oom_score_adj, and reports OOM kills in a cgroup
// the same way on cgroup v1 and v2.
//
// [Kills] counts them, [Watch] reports them as they happen, and [WatchHigh] warns
// beforehand, so that a task can be stopped cleanly. To learn whether one task died
// of an OOM kill, use the Exit that package procs returns.
//
// # Privilege and kernel
//
// Kills are counted from Linux 4.13, in groups that have the memory controller.
// Counting and watching them needs no privilege. Lowering a score below where a privileged
// process last set it needs CAP_SYS_RESOURCE.
//
// Watchers hold no thread. All share one inotify descriptor; on v1 each also holds
// an eventfd.
//
// # What it does not promise
//
// The kernel does not say which process it killed. A counter goes with its cgroup,
// so a kill can be missed if another process removes the cgroup right after it:
// within 10 ms on v2, or 500 ms on v1. Removal through package cgroupslib in the
// watching process loses nothing.
package oomscore
