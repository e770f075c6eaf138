package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
)

// guestBinaries is where .ci/vm puts the examples, under their import paths.
const guestBinaries = "/corral/bin"

var binaries struct {
	sync.Mutex
	dir string
}

// Binary returns the absolute path of the main package importPath, compiled.
// Any user may run it. It is built once for each run, except in a guest, which
// has no toolchain and comes with the packages under examples.
func Binary(t testing.TB, importPath string) string {
	t.Helper()
	if InGuest() {
		path := filepath.Join(guestBinaries, importPath)
		if _, err := os.Stat(path); err != nil {
			t.Fatalf("%s was not built into the guest: %v", importPath, err)
		}
		return path
	}

	binaries.Lock()
	defer binaries.Unlock()
	if binaries.dir == "" {
		dir, err := os.MkdirTemp("", "corral-bin-")
		if err != nil {
			t.Fatal(err)
		}
		binaries.dir = dir
		if err := os.Chmod(dir, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(binaries.dir, importPath)
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	if _, err := os.Stat(path); err != nil {
		if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", path, importPath).CombinedOutput(); err != nil {
			t.Fatalf("build %s: %v\n%s", importPath, err, out)
		}
	}
	return path
}

func removeBinaries() {
	binaries.Lock()
	defer binaries.Unlock()
	if err := os.RemoveAll(binaries.dir); err != nil {
		fatal(err)
	}
}
