// Package cgroupslib finds, creates, limits, measures, kills and removes cgroups,
// with one API on cgroup v1, hybrid and v2.
//
// A driver calls [Detect] once, claims a parent with [Host.Claim], and makes a
// [Group] for each task with [Group.Create]. Package procs starts the task in it.
// A cgroup that someone else made for the task is opened with [Host.OpenAt]
// instead, and is borrowed: it can be limited and killed, but is never removed.
// Package cgroupslib/nomad finds the one that Nomad made.
//
// Nothing is downgraded silently. A limit that cannot be enforced is an
// [ErrUnavailable] unless the caller asks for best effort with
// [Group.Enforceable], and a figure that the host does not measure is marked
// absent in [Stats].
//
// # Privilege and kernel
//
// Reading needs no privilege. Making cgroups needs root or, on v2, a delegated
// subtree, which package cgroupslib/systemd can get. Features are probed, never
// read off a version: see [Host.Features]. Before Linux 5.3, which brought pidfds,
// a PID that is reused in the instant before Kill signals it is not noticed.
//
// On a hybrid host each controller is used where it is mounted, and the v2 tree
// is left alone unless it has a controller or the only freezer.
//
// Off Linux the package compiles, Detect returns errors.ErrUnsupported, and the
// fake host of package cgrouptest works.
//
// # What it does not promise
//
// A cgroup is no security boundary: a task that runs as root can leave it or lift
// its limits. Under systemd, cgroups outside a delegated unit are systemd's to
// change.
package cgroupslib
