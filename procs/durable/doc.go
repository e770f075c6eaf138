// Package durable keeps the tasks of a driver that may crash or restart at any moment:
// a record and a directory for each, and a cgroup for each beneath one parent.
//
// A task is wanted while it has a record. [Tx.Prepare] makes what a task needs, and
// [Tx.Save] writes its record last. [Tx.Remove] deletes the record first. [Tx.Sweep]
// removes whatever has none. So after a crash and a Sweep, each start and each removal
// has happened whole or not at all. examples/driver is built this way.
//
// # The parent cgroup
//
// The parent is made with the first task, beneath the caller's own cgroup, and is removed
// with the last. Root on cgroup v2 puts it beneath the root cgroup instead, if that is the
// only way to have cpu, cpuset, memory and pids. Its place is recorded before it is made, so
// that a later process finds it from any cgroup. That record lapses with a reboot.
//
// A task's cgroup is named task-NAME. Supervisors are in one named supervisors, since in
// the caller's they would die with its unit or login session. Where the host has cpusets,
// all are in a cpuset.Partition. Where the caller can have no cgroups, tasks have none.
//
// # The state directory
//
//	ID.driver                marks the directory as a Store's, at this path
//	parent.json              where the parent cgroup is
//	tasks/NAME/              the task's directory, for the driver's own files too
//	tasks/NAME/record.json   its record
//	tasks/NAME/procs/        its supervisor's, as procs.Spec.StateDir
//
// # What it does not promise
//
// It knows nothing of network namespaces or whatever else a driver makes: name those after
// [Store.ID], and reconcile them against [Store.Names] within an Update. It starts no task
// again after a reboot. A loss of power may undo the latest changes, but damages no record.
//
// Off Linux it is for tests on fake hosts. There its lock holds only within one process,
// and it does not check who can write the directory.
package durable
