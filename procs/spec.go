package procs

import (
	"context"
	"io"
	"io/fs"
	"math"
	"os"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/sandbox"
)

// Spec describes a task. Only Argv is required.
//
// Whatever it says, the task leads a session of its own, and starts with three
// descriptors, its ExtraFiles, and no blocked or ignored signal. The package comment
// says what it inherits.
type Spec struct {
	// Argv[0] is looked up in Env's PATH, or in the caller's if Env has none,
	// unless it holds a slash. Relative entries of PATH are passed over.
	Argv []string

	// Env is all that the task gets: the caller's secrets never leak by
	// default. Of two values for a name, the last wins. Argv and Env together
	// may take 6 MiB, or less if the kernel says so.
	Env []string

	// Dir is the working directory; "" is the caller's.
	Dir string

	// Stdin, Stdout and Stderr are /dev/null if nil. An *os.File is handed to
	// the task; see [OpenLog]. Anything else is copied through a pipe by the
	// caller, and so is refused with StateDir.
	//
	// What was written before the main process ended has reached the writers
	// when Wait returns. Later output of other processes follows until Close.
	// By then a buffer or reader of package bytes or strings is no longer in use
	// as Stdin; of any other, a Read that is under way is left behind.
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	// StdoutLog and StderrLog, if not nil, take the place of Stdout and Stderr. If
	// they have the same Path, the two streams keep their order in it.
	//
	// The task writes to a pipe. The supervisor copies it, with no caller attached.
	// Without StateDir the caller does, for as long as it lives, even after Close.
	// Once whichever it is has died, the task gets SIGPIPE when it writes.
	StdoutLog, StderrLog *Log

	// Timeout is wall time from when the program began, and CPUTime that of all the
	// task's processes together; zero is no limit. When one is reached all the
	// processes are killed, also those that have outlived the main one.
	//
	// The supervisor enforces them, with no caller attached. Without StateDir the
	// caller does, for as long as it lives, even after Close.
	//
	// CPUTime needs a Cgroup that the task has to itself and that counts CPU time;
	// else the error matches [cgroupslib.ErrUnavailable]. Commands from [Task.Exec]
	// count toward it, and so does a task that joins later with [Share].
	Timeout, CPUTime time.Duration

	// TimeLimitGrace, if not zero, puts off that kill. All the processes first get
	// TimeLimitSignal, or SIGTERM if it is nil, and then this long to end.
	TimeLimitGrace  time.Duration
	TimeLimitSignal os.Signal

	// ExtraFiles become descriptors 3 and up; a nil one leaves its number closed.
	// There may be 1,000. Close them after Start: neither the caller's Task nor a
	// supervisor keeps a copy, so a pipe reaches its end when the task closes it.
	ExtraFiles []*os.File

	// Terminal, if not nil, gives the task a controlling terminal of this size,
	// to which Stdin is copied and from which all output goes to Stdout. It
	// hangs up when the caller dies, and so is refused with StateDir.
	Terminal *TerminalSize

	// Cgroup is where the task runs; nil is none. It is never removed.
	Cgroup *cgroupslib.Group

	// IfOccupied says what to do about processes that are in Cgroup already.
	IfOccupied Occupancy

	// NetNS is a network namespace's path; "" is the caller's.
	NetNS string

	// OOMScoreAdj is from -1000 to 1000. If nil the task inherits the caller's,
	// except that a negative one becomes 0.
	OOMScoreAdj *int

	// User, Group and Groups are names or numbers. User "" is the caller's.
	// Group "" is the user's own, or the same number for a user that the host
	// does not list. Nil Groups are those that the host lists the user in; Group
	// is always among them. If all three are zero, nothing changes.
	//
	// Another user than root gets none of the caller's capabilities, unless Sandbox
	// keeps them. Env does not get HOME or USER.
	User, Group string
	Groups      []string

	// Umask, from 0 to 0777, is the file mode creation mask; nil is the caller's.
	Umask *fs.FileMode

	// Rlimits replace those that the task would inherit.
	Rlimits []Rlimit

	// Sandbox, if not nil, confines the task.
	Sandbox *sandbox.Policy

	// DieWithCaller has the kernel kill the main process when the calling
	// process, not merely a thread of it, ends. It does not reach the task's
	// other processes, and may lapse if the task changes its user.
	// It is refused with StateDir.
	DieWithCaller bool

	// StateDir is this task's own directory. If set, a supervisor keeps the task
	// and its exit status across restarts of the caller. It is made if need be,
	// and refused if another user can write it. The records of an earlier task
	// that has ended are replaced.
	StateDir string

	// SupervisorCgroup is where the supervisor runs, outside Cgroup; nil is the
	// caller's. Restarting a service kills what is in the service's cgroup.
	SupervisorCgroup *cgroupslib.Group

	// Helper is the path of a dedicated helper binary, through which the task is then
	// always started. With "" the caller's own is used, and only where one is needed.
	// Build it from the same release of this module: another may be refused.
	Helper string
}

// Occupancy is a way to deal with a cgroup that holds processes.
type Occupancy int

const (
	// Refuse fails with [ErrOccupied].
	Refuse Occupancy = iota

	// Evict first kills them, and an earlier task that is still in StateDir.
	// A start that fails after that does not bring them back.
	Evict

	// Share starts the task beside them, and beside any that come later. From
	// then on Stop ends only a task's own tree, also for a task that had the
	// cgroup to itself, and never thaws the cgroup.
	Share
)

// TerminalSize is in characters. A zero stands for 24 rows or 80 columns.
type TerminalSize struct{ Rows, Columns uint16 }

// Rlimit is a resource limit, as in setrlimit(2).
type Rlimit struct {
	Resource   string // "nofile" or "RLIMIT_NOFILE", in any case
	Soft, Hard uint64
}

// RlimitInfinity is no limit.
const RlimitInfinity uint64 = math.MaxUint64

// Start runs a task. The context bounds the start, not the task.
//
// It is all or nothing: after an error no process, descriptor or state file
// stays. The rollback may take up to ten seconds beyond the context.
//
// The error is a [*StartError]. Among its causes are [ErrOccupied],
// [cgroupslib.ErrGone], [cgroupslib.ErrFrozen], [sandbox.ErrNotAllowed], and
// [fs.ErrInvalid] for a bad spec.
func Start(ctx context.Context, spec Spec) (*Task, error) {
	return new(Host).Start(ctx, spec)
}

// Start is the function [Start], on h.
func (h *Host) Start(ctx context.Context, spec Spec) (*Task, error) {
	if err := spec.check(); err != nil {
		return nil, startError(spec.Argv, launch.Fail(launch.StepSpec, err))
	}
	t, err := newTask(h.machine().Start(ctx, spec))
	return t, startError(spec.Argv, err)
}

// Command is a second program to run beside a task. The fields are as in [Spec],
// except that a nil Env and an empty Dir stand for those of the task's Spec. If
// that had no Dir either, the command starts in the caller's.
type Command struct {
	Argv           []string
	Env            []string
	Dir            string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Terminal       *TerminalSize
	DieWithCaller  bool
}

// Exec runs a command in the cgroup and namespaces of a running task, with its user,
// limits, OOM score, umask and sandbox. On cgroup v2 it joins the main process if that
// has moved to a cgroup beneath the task's. It refuses an isolated task whose main
// process has moved to namespaces of its own making.
//
// Stopping the command leaves the task alone, and stopping the task ends the command.
// For a Stop in another process to do so, the task needs a cgroup to itself, a PID
// namespace or a StateDir.
//
// After [Attach], the task's environment comes from its supervisor's memory or,
// without one, from the main process, which may have overwritten it. A task
// from [Adopt] is refused, since its sandbox cannot be known. So is one that a
// later release started with a setting that this one does not know.
func (t *Task) Exec(ctx context.Context, cmd Command) (*Task, error) {
	if err := t.check(); err != nil {
		return nil, startError(cmd.Argv, launch.Fail(launch.StepJoin, err))
	}
	command, err := newTask(t.inner.Exec(ctx, cmd))
	return command, startError(cmd.Argv, err)
}

// OpenLog opens a FIFO or a file for a task's output; a file is made if need be,
// with mode 0600, and appended to. A FIFO is opened for reading too, so that neither
// opening nor writing fails for want of a reader: while there is none, output waits
// in the FIFO, and the task waits once that is full. A symbolic link is refused.
//
// Close the file after Start. Nothing bounds its size. A task of another user cannot
// reopen it as /dev/stdout or /dev/stderr, and in one that can, "echo x >/dev/stderr"
// truncates it. A [Log] has none of these faults.
func OpenLog(path string) (*os.File, error) {
	return new(Host).OpenLog(path)
}

// OpenLog is the function [OpenLog], on h.
func (h *Host) OpenLog(path string) (*os.File, error) {
	f, err := h.machine().OpenLog(path)
	return f, wrap("open log", path, err)
}
