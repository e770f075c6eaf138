package netnsutil

import (
	"os"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

// Do calls f inside the network namespace at path, and returns f's error as it
// is. If path is something else, the error matches [ErrNotNamespace].
//
// f runs on a thread of its own, never the main one, which ends afterwards, so
// whatever else f changes on the thread goes with it. Sockets that f opens and
// programs that it starts stay in the namespace; goroutines that it starts are
// outside. f must not undo the thread lock with a surplus
// [runtime.UnlockOSThread]. Calls may nest. A panic or [runtime.Goexit] in f
// continues in the caller, which can recover the same value. If it does not, the
// crash shows the stack of f too.
//
// The Go runtime replaces the thread, and ends the whole program if it cannot, as
// at the caller's pids.max or RLIMIT_NPROC. Leave a few threads of room there.
func Do(path string, f func() error) error {
	if f == nil {
		return opError("enter", path, errs.Invalidf("nil function"))
	}
	var result error
	if err := nsys.Do(path, func() { result = f() }); err != nil {
		return opError("enter", path, withHint(err))
	}
	return result
}

// Open opens the network namespace at path, to move a link there or to hand it
// to another process. If path is something else, the error matches
// [ErrNotNamespace]. The file keeps the namespace alive until it is closed.
func Open(path string) (*os.File, error) {
	f, err := nsys.Open(path)
	return f, opError("open", path, err)
}

// Procs returns the sorted IDs of the processes that have a thread in the
// network namespace at path, among those that the caller may inspect.
func Procs(path string) ([]int, error) {
	pids, err := nsys.Procs(path)
	return pids, opError("list processes in", path, err)
}
