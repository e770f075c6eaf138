// Package devices limits which devices the tasks of a cgroup may use.
//
// [Allow] gives a group an allow-list, with the same meaning on cgroup v1, where
// it writes devices.allow, and on v2, where it attaches an eBPF filter. Start
// from [Defaults], add what a task is handed with [FromPath], and take away what
// it must not have with [Without] or [ReadOnly].
//
// It needs CAP_SYS_ADMIN in the initial user namespace, and on v2 Linux 4.15 and
// a little-endian machine. It is a package of its own because it adds about 7 MB
// to a binary.
//
// The kernel checks the list when a device is opened or made, so a descriptor that
// a task already has keeps working. The list grants nothing that file permissions
// or an ancestor's list deny, and does not hold a task that has CAP_SYS_ADMIN or
// may leave its cgroup. On v2 it does take the place of an ancestor's filter that
// was attached with BPF_F_ALLOW_OVERRIDE.
package devices
