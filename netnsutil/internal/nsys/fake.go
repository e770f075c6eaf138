package nsys

import (
	"path/filepath"
	"sync"
)

// fakes maps the directory of each of netnstest's hosts to what stands in for its
// kernel. Packages netnslink and netnscni are given only a path, so they look here.
var fakes sync.Map

// RegisterFake has fake answer for the namespaces in dir, until remove is called.
func RegisterFake(dir string, fake any) (remove func()) {
	fakes.Store(dir, fake)
	return func() { fakes.Delete(dir) }
}

// FakeAt returns the fake that answers for path, if there is one.
func FakeAt[T any](path string) (fake T, ok bool) {
	value, _ := fakes.Load(filepath.Dir(path))
	fake, ok = value.(T)
	return fake, ok
}
