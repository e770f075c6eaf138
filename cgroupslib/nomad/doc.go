// Package nomad turns what Nomad hands a task driver into cgroupslib's terms: the
// cgroup that Nomad made for a task or that its job names ([OpenWith]), and the limits
// for its resources ([Limits]).
//
// It takes plain values and imports nothing of Nomad's. Nomad makes and removes a
// task's cgroup itself, so the group is borrowed. Opening it needs the right to
// place processes there, which a Nomad client's plugins have as root.
//
// The layout is a convention of Nomad's, which Nomad does not promise to keep.
package nomad
