// Package nsfake lets the made-up processes of procstest into the made-up network
// namespaces of netnstest. A task is given only a path, so they meet by directory.
package nsfake

import (
	"path/filepath"
	"sync"
)

// An EnterFunc puts a process in the namespace of that name until leave is called. The
// namespace calls kill, with no lock held, to end the process.
type EnterFunc func(name string, kill func()) (leave func(), err error)

var hosts sync.Map // EnterFunc by directory

// Register has enter answer for the namespaces in dir, until remove is called.
func Register(dir string, enter EnterFunc) (remove func()) {
	hosts.Store(dir, enter)
	return func() { hosts.Delete(dir) }
}

// Enter calls the EnterFunc for path. It does nothing if there is none.
func Enter(path string, kill func()) (leave func(), err error) {
	if enter, ok := hosts.Load(filepath.Dir(path)); ok {
		return enter.(EnterFunc)(filepath.Base(path), kill)
	}
	return func() {}, nil
}
