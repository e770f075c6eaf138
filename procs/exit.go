package procs

import (
	"syscall"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs/internal/taskstate"
)

// Exit says how a task's main process ended.
type Exit struct {
	Code      int            `json:"code"`       // 128+signal if signalled; -1 if it cannot be known
	Signal    syscall.Signal `json:"signal"`     // 0 if none, or if it cannot be known
	OOMKilled bool           `json:"oom_killed"` // it died of SIGKILL, and for lack of memory
	OOMKills  int            `json:"oom_kills"`  // in its cgroup while it ran; -1 if it cannot be known

	Started time.Time `json:"started,omitzero"` // when the program began
	Ended   time.Time `json:"ended,omitzero"`   // when the end was seen; zero if nobody was looking

	Reason Reason `json:"reason,omitempty"` // "" if it cannot be known
	Usage  Usage  `json:"usage,omitzero"`

	// LogDropped is how many bytes of output could not be written to a [Log], as on
	// a full disk.
	LogDropped int64 `json:"log_dropped,omitempty"`
}

var unknownExit = Exit{Code: taskstate.Unknown, OOMKills: taskstate.Unknown}

// Reason says why a task ended. Later releases may add more.
type Reason string

const (
	// Exited means that the main process exited of its own accord, with any code.
	Exited Reason = taskstate.Exited

	// Signaled means that it died of a signal, and none of the reasons below holds.
	Signaled Reason = taskstate.Signaled

	// Stopped means that it ended, in whatever way, after [Task.Stop], [Destroy] or an
	// eviction had begun. Another process than the one that called Stop can know
	// this only if the task has a supervisor or a cgroup.
	Stopped Reason = taskstate.Stopped

	// OutOfMemory means that there was an OOM kill in the task's cgroup, and that the
	// main process died of a SIGKILL that this package did not send, or exited with 137
	// as a shell does to pass one on. The kernel does not say whom it killed, so any
	// kill counts unless it is known to be over a second older than the death.
	OutOfMemory Reason = taskstate.OutOfMemory

	// TimedOut and OutOfCPUTime mean that it ended, in whatever way, after it had
	// reached [Spec.Timeout] or [Spec.CPUTime].
	TimedOut     Reason = taskstate.TimedOut
	OutOfCPUTime Reason = taskstate.OutOfCPUTime
)

// Usage is what a task had used when its main process ended. An earlier task in the
// same cgroup does not count, and a figure that cannot be known is not valid.
type Usage struct {
	// CPUTime is that of all the task's processes if it had a cgroup to itself.
	// Otherwise it leaves out, as time(1) does, those that ended without being waited
	// for; but a supervisor waits for orphans, unless there is a PID namespace.
	CPUTime cgroupslib.Metric[time.Duration] `json:"cpu_time"`

	// PeakMemory is in bytes, and includes the file cache. It needs a cgroup that the
	// task had to itself. In one that was used before, it is known only if the task
	// went higher, and the earlier ones had left little memory behind.
	PeakMemory cgroupslib.Metric[uint64] `json:"peak_memory"`

	// IO needs such a cgroup too. Writes that are still in the file cache do not count.
	IO cgroupslib.IOStats `json:"io,omitzero"`
}
