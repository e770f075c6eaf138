// Package cgfs reads, writes and watches cgroup files. It is the one seam
// between this module and the cgroup file systems: everything goes through an
// [FS], which is either the kernel or the in-memory fake behind cgrouptest.
// No code asks which: what differs between the two is a method of FS or [Dir].
//
// The public types are defined over the ones here, so a sibling package reaches
// the seam by conversion, and nothing of it is exported:
//
//	cg := (*cgfs.Group)(g)      // g is a *cgroupslib.Group
//	g = (*cgroupslib.Group)(cg)
//
// A [Group] is a list of [Node] values, one directory per hierarchy. A Node
// holds no descriptor. It remembers its directory's inode, and [Node.Open]
// checks it and returns a [Handle] through which all files are then reached, so
// nothing ever acts on a cgroup that was removed and made again.
//
// The calls of a Group that list, signal, freeze, kill or remove work in short steps, of
// which only a few run at once in a process. None holds a descriptor while it waits, and
// none needs more than [StepDescriptors]. [AwaitDescriptors] makes any call wait for them.
//
// On v1 a child made by Create gets a directory of its own in every hierarchy
// where its parent has one (a cpuset starts as a copy of the parent's), and
// inherits the parent's shared nodes. To place a group in another cpuset, create
// it from parent.Without(Cpuset) and add the node with [Group.With].
package cgfs
