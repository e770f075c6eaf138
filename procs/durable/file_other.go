//go:build !linux

package durable

import (
	"context"
	"sync"

	"github.com/corral/corral/internal/sys"
)

// Off Linux the tasks are in a fake's memory, so no other process has a use for the directory.
var (
	lockedDirs sync.Map
	fileAccess sync.Mutex
)

func lock(ctx context.Context, dir string) (unlock func(), err error) {
	err = sys.Poll(ctx, func() (bool, error) {
		_, held := lockedDirs.LoadOrStore(dir, nil)
		return !held, nil
	})
	return func() { lockedDirs.Delete(dir) }, err
}

func checkPrivate(string) error { return nil }

// excludeFileAccess makes readers and writers take turns, since Windows cannot replace or
// remove a file that is open.
func excludeFileAccess() (end func()) {
	fileAccess.Lock()
	return fileAccess.Unlock
}
