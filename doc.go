// Package corral is the home of small packages of Linux process, cgroup and
// network-namespace primitives, for people who write task drivers: Nomad plugins, CI
// runners, job agents. It has no code of its own; import the packages that you need.
//
//   - [github.com/corral/corral/procs] starts, waits for, stops and re-attaches to tasks.
//   - [github.com/corral/corral/cgroupslib] creates, limits, measures, kills and removes cgroups.
//   - [github.com/corral/corral/cpuset] has CPU sets, topology, and reserved and shared cores.
//   - [github.com/corral/corral/oomscore] sets OOM scores and reports OOM kills.
//   - [github.com/corral/corral/netnsutil] creates, enters, deletes and reconciles network namespaces.
//   - [github.com/corral/corral/backoff] has capped exponential delays and retries.
//
// Their sub-packages have what only some drivers need: isolation and seccomp filters, device
// rules, pressure events, systemd, OCI and Nomad conversions, veth pairs and CNI.
// [github.com/corral/corral/procs/durable] keeps a driver's tasks through a crash.
//
// Those whose names end in "test" have fakes, so that a driver can be tested without root or
// Linux. One that runs its tasks through a procs.Host gets a host in memory from
// [github.com/corral/corral/procs/procstest].
//
// It is not a container runtime: it has no images, daemon or scheduler.
//
// # Promises
//
//  1. A workload never runs outside its cgroup, namespaces, user or OOM score. Nor does
//     a command that joins it.
//  2. After a failed start, a stop or a crash of the driver, no process, zombie, cgroup,
//     namespace, mount, link, descriptor or goroutine stays behind, or else one call finds and
//     removes it.
//  3. Nothing foreign is touched: not a reused PID, the caller itself, a borrowed cgroup
//     or another owner's namespace.
//  4. A limit that cannot be enforced, a missing counter or an unknown exit status is said
//     to be so. It is never 0, or success.
//  5. There is one API on cgroup v1, hybrid and v2, as root or not. It compiles on every
//     OS, and says errors.ErrUnsupported where it cannot work.
//
// They hold with no descriptor free, a full disk, or thousands of calls at once.
//
// No package logs, prints or exits. Whatever waits takes a context, and errors match a few
// sentinels with errors.Is.
package corral
