package netnsutil_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
)

const thisThread = "/proc/thread-self/ns/net"

func TestDoEntersAndNests(t *testing.T) {
	s := newKernel(t).Store("driver")
	a, b := create(t, s, "a"), create(t, s, "b")
	home := inode(t, thisThread)
	result := errors.New("from the callback")
	err := netnsutil.Do(a, func() error {
		must.Eq(t, inode(t, a), inode(t, thisThread))
		must.NoError(t, netnsutil.Do(b, func() error {
			must.Eq(t, inode(t, b), inode(t, thisThread))
			return nil
		}))
		must.Eq(t, inode(t, a), inode(t, thisThread))
		other := make(chan uint64)
		go func() { other <- inode(t, thisThread) }()
		must.Eq(t, home, <-other)
		return result
	})
	must.EqOp(t, result, err)
	noThreadAstray(t)
}

func TestDoSurvivesItsCallback(t *testing.T) {
	path := create(t, newKernel(t).Store("driver"), "a")
	for name, c := range map[string]struct {
		end       func()
		recovered any
		returns   bool
	}{
		"return": {end: func() {}, returns: true},
		"panic":  {end: func() { panic("boom") }, recovered: "boom"},
		"Goexit": {end: runtime.Goexit},
	} {
		t.Run(name, func(t *testing.T) {
			var tid int
			var returned bool
			recovered := make(chan any)
			go func() {
				defer func() { recovered <- recover() }()
				_ = netnsutil.Do(path, func() error {
					tid = unix.Gettid()
					must.NoError(t, unix.Unshare(unix.CLONE_NEWUTS|unix.CLONE_NEWNS))
					c.end()
					return nil
				})
				returned = true
			}()
			must.Eq(t, c.recovered, <-recovered)
			must.Eq(t, c.returns, returned)
			noThreadAstray(t)
			testenv.Eventually(t, "the thread ends", func() bool {
				return unix.Access("/proc/self/task/"+strconv.Itoa(tid), unix.F_OK) != nil
			})
		})
	}
}

func TestPathThatIsNoNamespace(t *testing.T) {
	dir := t.TempDir()
	file, fifo := filepath.Join(dir, "file"), filepath.Join(dir, "fifo")
	must.NoError(t, os.WriteFile(file, nil, 0))
	must.NoError(t, unix.Mkfifo(fifo, 0o600))
	for _, path := range list(dir, file, fifo, "/dev/null", "/proc/self/ns/mnt", "", file+"-missing") {
		expect := netnsutil.ErrNotNamespace
		if _, err := os.Stat(path); err != nil {
			expect = fs.ErrNotExist
		}
		do := netnsutil.Do(path, func() error { return nil })
		_, open := netnsutil.Open(path)
		_, procs := netnsutil.Procs(path)
		for _, err := range []error{do, open, procs} {
			must.ErrorIs(t, err, expect)
			must.ErrorContains(t, err, path)
		}
	}
}

func TestProcsAndWhoMayBeKilled(t *testing.T) {
	t.Parallel()
	s := newKernel(t).Store("driver")
	path := create(t, s, "a")
	pids, err := netnsutil.Procs(path)
	must.NoError(t, err)
	must.SliceEmpty(t, pids)

	// The caller is never killed.
	must.NoError(t, netnsutil.Do(path, func() error {
		done := make(chan report)
		go func() { done <- reconcile(t, s, nil, netnsutil.KillInUse()) }()
		must.Eq(t, report{InUse: list("a")}, <-done)
		return nil
	}))

	lodger, visitor := resident(t, path), startProgram(t, "inside", "visitor", path)
	pids, err = netnsutil.Procs(path)
	must.NoError(t, err)
	must.Eq(t, slices.Sorted(slices.Values([]int{lodger.Process.Pid, visitor.Process.Pid})), pids)
	must.Eq(t, report{InUse: list("a")}, reconcile(t, s, nil, netnsutil.KillInUse()))
	must.True(t, alive(visitor))
	must.True(t, alive(lodger))

	lodger, bystander := resident(t, path), resident(t, create(t, s, "b"))
	must.Eq(t, report{Removed: list("a"), Kept: list("b")}, reconcile(t, s, list("b"), netnsutil.KillInUse()))
	must.False(t, alive(lodger))
	must.True(t, alive(bystander))
}

func TestVisitorIsSparedWhicheverThreadItSends(t *testing.T) {
	t.Parallel()
	s := newKernel(t).Store("driver")
	for _, program := range list("main-visitor", "visitor") {
		visitor := startProgram(t, "inside", program, create(t, s, "a"))
		must.Eq(t, report{InUse: list("a")}, reconcile(t, s, nil, netnsutil.KillInUse()))
		must.Eq(t, report{InUse: list("a")}, reconcile(t, s, nil, netnsutil.KillInUse(), netnsutil.DryRun()))
		must.True(t, alive(visitor))
		must.NoError(t, s.Delete(t.Context(), "a"))
	}
}

// List enters each namespace to identify it.
func TestListingIsNoUse(t *testing.T) {
	t.Parallel()
	s := newKernel(t).Store("driver")
	path := create(t, s, "a")
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	for range 2 {
		wg.Go(func() {
			for ctx.Err() == nil {
				_, _ = s.List(ctx)
			}
		})
	}
	for range testenv.Rounds(5, 500) {
		pids, err := netnsutil.Procs(path)
		must.NoError(t, err)
		must.SliceEmpty(t, pids)
	}
	must.Eq(t, report{Removed: list("a")}, reconcile(t, s, nil))
}
