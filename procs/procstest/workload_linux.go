package procstest

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func newWorkload(tb testing.TB, b Behavior) *Workload {
	tb.Helper()
	check := func(err error) {
		tb.Helper()
		if err != nil {
			tb.Fatalf("procstest: prepare workload: %v", err)
		}
	}
	if !testing.Testing() {
		check(errors.New("not in a test binary"))
	}

	// Unlike tb.TempDir, this lets in a workload that runs as another user.
	dir, err := os.MkdirTemp("", "procstest")
	check(err)
	tb.Cleanup(func() {
		if err := os.RemoveAll(dir); err != nil {
			tb.Errorf("procstest: %v", err)
		}
	})
	dir, err = filepath.Abs(dir)
	check(err)
	check(os.Chmod(dir, 0o711))

	program, err := publicExecutable(dir)
	check(err)
	behavior, err := json.Marshal(b)
	check(err)
	socket := filepath.Join(dir, "socket")
	m, err := listen(socket)
	check(err)
	tb.Cleanup(func() {
		tb.Helper()
		if leakChecks.Load() > 0 && !eventually(leakGrace, m.idle) {
			tb.Errorf("procstest: leaked workload processes %v", m.running())
		}
		if err := m.close(); err != nil {
			tb.Errorf("procstest: %v", err)
		}
	})
	return &Workload{argv: []string{program, workloadFlag, roleMain, socket, string(behavior)}, monitor: m}
}

// publicExecutable returns a path to the test binary that a task can run. Root
// may start it as another user, for whom "go test" keeps it out of reach; it is
// then linked or copied into dir.
func publicExecutable(dir string) (string, error) {
	self, err := os.Executable()
	if err != nil || os.Geteuid() != 0 {
		return self, err
	}
	reachable := true
	for path := self; path != "/"; path = filepath.Dir(path) {
		reachable = reachable && anyoneCanExecute(path)
	}
	if reachable {
		return self, nil
	}
	public := filepath.Join(dir, "workload")
	if anyoneCanExecute(self) && os.Link(self, public) == nil {
		return public, nil
	}
	return public, copyExecutable(self, public)
}

func anyoneCanExecute(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&0o001 != 0
}

func copyExecutable(from, to string) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()

	// A child forked now would hold the copy open for writing until its exec,
	// and running the copy meanwhile fails with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	dst, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return errors.Join(err, dst.Chmod(0o755), dst.Close())
}
