// Package cpuset names CPUs, describes how they are laid out, and divides them
// between tasks.
//
//   - [Set] is an immutable set of CPU IDs, in the kernel's list and mask forms.
//     [Affinity] and [SetAffinity] apply one to a process.
//   - [Topology] has a machine's cores, packages and NUMA nodes, and picks CPUs
//     that belong together.
//   - [Partition] lets some tasks reserve CPUs while the rest share what is left.
//     A reservation writes the same few files however many tasks run.
//   - [Mirror] keeps a container's cpuset equal to the one that its task was given.
//
// # Requirements
//
// Set and [ReadTopology] work on any OS and need no privilege. Affinity needs
// Linux, and CAP_SYS_NICE to change another user's process.
//
// Partition and Mirror need the cpuset controller, on cgroup v1 or on v2 from
// Linux 5.0, and either root or a delegated cgroup; a Partition in a delegated
// one needs Linux 5.7. Without these they return an error that matches
// cgroupslib.ErrUnavailable, and a driver can carry on with plain groups. Both
// work on the fake hosts of package cgrouptest, and package cpusettest makes up
// topologies.
//
// # What it does not promise
//
// A reservation keeps the partition's other tasks off its CPUs. It does not keep
// off processes outside the partition, kernel threads or interrupts, it does not
// take the sibling threads of a core unless they are asked for, and it does not
// bind memory to nodes. Two partitions know nothing of each other.
//
// From Linux 6.2 a task that has narrowed or inherited an affinity keeps it within
// its cpuset: see [ResetAffinity].
//
// A partition's lock is a flock on a cgroup directory. Any process that can read
// the directory can hold it, and so delay the partition's methods until their
// contexts end. It cannot keep [Partition.Release] from killing a task.
package cpuset
