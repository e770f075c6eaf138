// Package pressure reports when the tasks of a cgroup are kept waiting for CPU,
// memory or I/O. It uses the kernel's pressure stall (PSI) triggers, so nothing is
// polled. For the running totals and averages, see cgroupslib.Stats.
//
// # Privilege and kernel
//
// It needs cgroup v2, Linux 5.2 with PSI turned on, and the right to write the
// group's pressure file, which the user who made the group has. No controller has
// to be enabled. A window of 2, 4, 6, 8 or 10 s works for everyone. Recent kernels
// give any other only to a caller with CAP_SYS_RESOURCE, and older ones give none
// below 500 ms.
//
// A watch holds one descriptor and no thread. While there are any, all share one
// thread and two more descriptors.
//
// # What it does not promise
//
// The kernel estimates the stall in a sliding window from that in fixed ones, so an
// event can come a little below the threshold. It looks ten times in each window for
// a caller with CAP_SYS_RESOURCE, for which it runs a kernel thread for each watched
// cgroup, and every 2 s for others. Nothing is sent when the pressure ends.
package pressure
