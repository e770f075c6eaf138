package cgroupslib

import (
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Errors match these with errors.Is. Bad input matches [io/fs.ErrInvalid], a name
// that is taken [io/fs.ErrExist], and a cgroup that cannot be found
// [io/fs.ErrNotExist].
var (
	// ErrUnavailable means that this host, or this user on it, lacks a controller
	// or a feature. The error's text says which, and why. A driver can carry on
	// without it: see [Group.Enforceable].
	ErrUnavailable = cgfs.ErrUnavailable
	// ErrNotDelegated means that the caller has no cgroup in which it may make
	// its own. It also matches ErrUnavailable.
	ErrNotDelegated = cgfs.ErrNotDelegated
	// ErrInternalProcesses means that a v2 cgroup would have to both hold
	// processes and pass controllers on to children.
	ErrInternalProcesses = cgfs.ErrInternalProcesses
	// ErrGone means that the group's cgroup was removed, even if another has been
	// made under its name.
	ErrGone = cgfs.ErrGone
	// ErrBorrowed means that the group is not the caller's to remove, or that
	// [Host.Claim] found another manager using it.
	ErrBorrowed = cgfs.ErrBorrowed
	// ErrProtected means that the group is the root, or holds the caller or PID 1,
	// and so is never frozen, killed or removed.
	ErrProtected = cgfs.ErrProtected
	// ErrFrozen means that a task cannot start in the group because it is frozen,
	// or that it cannot be thawed, or on v1 emptied, because an ancestor is.
	ErrFrozen = cgfs.ErrFrozen
	// ErrBelowUsage means that a memory limit is below what the group uses and the
	// kernel cannot reclaim. See [Force].
	ErrBelowUsage = cgfs.ErrBelowUsage
)

var errNilReceiver = errs.Invalidf("cannot decode into a nil pointer")
