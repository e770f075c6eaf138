// Package cgrouptest gives a driver's tests cgroups: fake ones on any OS and for any
// user, or real throwaway ones where the machine allows.
//
// [New] makes a fake v1 or v2 host behind the real cgroupslib types. It keeps the
// kernel's rules (ranges, write order, EBUSY, missing controllers), and one suite of
// tests holds it and real kernels to the same behaviour. A test can read what was
// written, set usage, trigger an OOM kill, inject an errno and reboot. Packages cpuset and
// oomscore work on it. The fake host of procstest runs its tasks in these groups, and on
// Linux procs.Start and procs.Attach accept them too.
// Each fake is independent, so tests may run in parallel, and under testing/synctest.
//
// # What a fake does not do
//
// It enforces nothing on a real process: limits are only recorded, and Freeze stops
// nothing. It never reaches a real cgroup, and signals only processes that procs
// started in it, their descendants and the orphans in their sessions; an orphan that
// left the session before the fake looked is not a member. It lives in the test's memory, so a handle
// that names one of its groups means nothing in another process, and a group's Dir
// cannot be opened. So a supervisor cannot enforce procs.Spec.CPUTime in it. Package
// cgroupslib/devices does not work on it.
package cgrouptest
