// Package netnsutil creates, enters and deletes named network namespaces, and
// removes the ones that a crash left behind.
//
// A [Store] keeps one owner's namespaces in /run/netns, where "ip netns" and
// CNI plugins find them. It records each before it has a name, so that
// [Store.Reconcile] can tell a leak of its own from someone else's namespace.
// Deleting one frees its links at once: the same VLAN or veth name can be used
// again straight away. [Do], [Open] and [Procs] take the path of any network
// namespace, whoever made it. Packages netnslink and netnscni connect one,
// netnsdial dials and listens inside one, and netnstest lets a driver's tests do
// all this without root.
//
// # Privilege and kernel
//
// A Store needs CAP_SYS_ADMIN and CAP_NET_ADMIN; entering needs CAP_SYS_ADMIN.
// Without them the error matches [fs.ErrPermission]. Root of a user namespace
// has both, given a mount namespace of its own and a directory it may write
// (see [WithDir]). Linux 4.11 is needed, 5.1 for [KillInUse], and a mounted
// /proc. On other systems the errors match [errors.ErrUnsupported].
//
// # What it does not promise
//
// This package sets up no address, route or link but loopback. It finds processes through
// /proc, so it misses those outside the caller's PID namespace and those that
// the caller may not inspect. A descriptor or socket alone does not make a
// namespace count as in use. Stores that share a directory must see the same
// mounts in it, and be in the same time namespace.
//
// # Threads and descriptors
//
// [Do] ends a thread of the Go runtime each time. The other calls give theirs back,
// except in a user namespace that does not own the caller's network, and to delete
// a name that was mounted before its directory became a mount point. Linux sends a
// child its Pdeathsig when the thread that started it ends, so a program that sets
// Pdeathsig must keep that thread with [runtime.LockOSThread].
//
// The runtime may still want another thread whenever a system call blocks, and ends
// the program if it cannot have one. [NewStore] has it start three in advance.
//
// A call holds at most 9 descriptors; for [Store.Reconcile], see [WithConcurrency].
package netnsutil
