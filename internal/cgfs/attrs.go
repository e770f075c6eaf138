package cgfs

// Cgroups take user attributes from Linux 5.7, and before that only root's.
const (
	userAttr    = "user.corral."
	trustedAttr = "trusted.corral."
)

// These are all the extended attributes that this module puts on cgroups. They are a
// stored format with no version: a new meaning or syntax needs a new name.
const (
	// AttrClaimed marks a parent as made, or adopted, by Claim.
	AttrClaimed = "claimed"
	// AttrCreated is a time, in nanoseconds since 1970, by which the cgroup had been made.
	AttrCreated = "created"
	// AttrLent marks a cgroup that passes controllers on only because of EnableForNow.
	AttrLent = "lent"
	// AttrTop marks a cgroup that Create made in a borrowed one.
	AttrTop = "top"
	// AttrGiven, on a claimed v1 cpuset, holds the memory nodes and CPUs that Claim last
	// gave it, and a number that tells which CPUs have come online since.
	AttrGiven = "cpuset.given"
	// AttrSwappiness holds a v1 cgroup's own swappiness while a SwapMax of 0 overrules it.
	AttrSwappiness = "swappiness"
	// AttrIOMax marks a v1 cgroup whose rate limits are passed down to its children, and
	// lists those of its own that its parent's overrule.
	AttrIOMax = "io.max"
	// [MemoryMin] and [MemoryLow] are attributes too: see [Handle.CoverChildren].

	// AttrHigh holds the mark that a watch set, a space, and the value that it replaced.
	AttrHigh = "high"

	// AttrTask is the ID of the task that has the cgroup to itself, or SharedTask.
	// A restart often gets the same cgroup; this tells the old task's holder.
	AttrTask   = "task"
	SharedTask = "shared"
	// AttrKilled lists the latest tasks that were sent SIGKILL on purpose after
	// an OOM kill. Whoever sees the exit may not be who sent the signal.
	AttrKilled = "killed"
	// AttrEnding lists the latest tasks that were ended on purpose, each with the reason.
	AttrEnding = "ending"

	// AttrStructural marks a cgroup that reconciling its parent leaves alone: with
	// MarkPool a partition's pool, and with MarkTask one of its tasks on v1.
	AttrStructural = "structural"
	MarkPool       = "cpuset"
	MarkTask       = "cpuset.task"

	// AttrSystemCPUs, on a partition's reserve pool, lists the CPUs that are kept out.
	AttrSystemCPUs = "cpuset.system"
	// AttrCPUs, on a v1 reservation, lists its CPUs. The kernel erases an offline
	// CPU from every v1 cpuset but the root, and does not put it back.
	AttrCPUs = "cpuset.cpus"
	// AttrParentCPUs, on the v1 reserve pool, lists the parent's CPUs for the same
	// reason. It is AllCPUs if the parent had all that it could.
	AttrParentCPUs = "cpuset.parent"
	AllCPUs        = "all"
	// AttrPending, on the reserve pool, names the directory of the task that the
	// lock's holder is making or removing. The next holder finds it only after a crash.
	AttrPending = "cpuset.pending"
)
