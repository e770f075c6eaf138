// Package cpuset names CPUs, describes how they are laid out, and divides them
// between tasks.
//
//   - [Set] is an immutable set of CPU IDs, in the kernel's list and mask forms.
//     [Affinity] and [SetAffinity] apply one to a process.
//   - [Topology] has a machine's cores, packages and NUMA nodes, and picks CPUs
//     that belong together.
//   - [Partition] lets some tasks reserve CPUs while the rest share what is left.
//     A reservation writes the same few files however many tasks run. With
//     [WithExclusive] it takes its CPUs from every other process on the machine.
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
// The calls on one Partition take turns with its lock, and one needs at most 8 free
// descriptors. Without them it fails and changes nothing, or a removal waits.
//
// # What it does not promise
//
// An ordinary reservation keeps only the partition's other tasks off its CPUs, and
// two partitions know nothing of each other. Not even an exclusive one keeps off
// interrupts or the kernel's per-CPU threads. Neither takes the sibling threads of a
// core unless they are asked for, or binds memory to nodes.
//
// From Linux 6.2 a task that narrows its own affinity keeps it within its cpuset. One
// from procs.Start begins with its whole cpuset, even if the caller is pinned.
//
// A partition's lock is a flock on a cgroup directory. Any process that can read
// the directory can hold it, and so delay the partition's methods until their
// contexts end. It cannot keep [Partition.Release] from killing a task.
package cpuset
