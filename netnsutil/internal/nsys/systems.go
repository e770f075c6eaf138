package nsys

import (
	"path/filepath"
	"sync"
)

// systems maps the directory of each of netnstest's hosts to what stands in for its
// kernel. Packages netnslink and netnscni are given only a path, so they look here.
var systems sync.Map

// Register has system answer for the namespaces in dir, until remove is called.
func Register(dir string, system any) (remove func()) {
	systems.Store(dir, system)
	return func() { systems.Delete(dir) }
}

// SystemAt returns the system that answers for the namespace at path: the one that was
// registered for its directory, which must be a T, or else the kernel.
func SystemAt[T any](path string, kernel T) T {
	if system, ok := systems.Load(filepath.Dir(path)); ok {
		return system.(T)
	}
	return kernel
}
