package procs_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

// mountHung mounts on dir a FUSE file system that never answers. If its server reads the
// requests, not even SIGKILL ends their wait. Abort fails them, and unmounts it.
func mountHung(t *testing.T, dir string, reads bool) (abort func()) {
	t.Helper()
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		t.Skipf("no FUSE: %v", err)
	}
	must.NoError(t, unix.Mount("hung", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", fd)))
	device := os.NewFile(uintptr(fd), "/dev/fuse")
	var server sync.WaitGroup
	if reads {
		// Only the handshake is answered: a header, then protocol version 7.22 and no features.
		request, reply := make([]byte, 1<<20), make([]byte, 16+24)
		_, err := device.Read(request)
		must.NoError(t, err)
		binary.NativeEndian.PutUint32(reply, uint32(len(reply)))
		copy(reply[8:16], request[8:16])
		binary.NativeEndian.PutUint32(reply[16:], 7)
		binary.NativeEndian.PutUint32(reply[20:], 22)
		_, err = device.Write(reply)
		must.NoError(t, err)
		server.Go(func() {
			for err == nil {
				_, err = device.Read(request)
			}
		})
	}
	abort = sync.OnceFunc(func() {
		must.NoError(t, device.Close())
		server.Wait()
		must.NoError(t, unix.Unmount(dir, unix.MNT_DETACH))
	})
	t.Cleanup(abort)
	return abort
}

// eachHungMount runs f for both kinds of mountHung, in a mount namespace of its own.
func eachHungMount(t *testing.T, f func(t *testing.T, dir string, reads bool)) {
	for name, reads := range map[string]bool{"unread": false, "unanswered": true} {
		shortage.OnDisk(t, name, func(t *testing.T, d *shortage.Disk) { f(t, d.Dir(t), reads) })
	}
}

// mustAllGiveUp runs the calls at once. Each must fail when its context ends, and name path.
func mustAllGiveUp(t *testing.T, path string, calls map[string]func(context.Context) error) {
	t.Helper()
	type result struct {
		name string
		err  error
	}
	results := make(chan result, len(calls))
	ctx, cancel := context.WithTimeout(t.Context(), time.Duration(rounds(3000, 500, 500))*time.Millisecond)
	defer cancel()
	for name, call := range calls {
		go func() { results <- result{name, call(ctx)} }()
	}
	testenv.Eventually(t, "the calls to return", func() bool { return len(results) == len(calls) })
	for range calls {
		r := <-results
		must.ErrorIs(t, r.err, context.DeadlineExceeded, must.Sprint(r.name))
		must.StrContains(t, r.err.Error(), path, must.Sprint(r.name))
	}
}

func TestStartGivesUpOnAHungMount(t *testing.T) {
	eachHungMount(t, func(t *testing.T, hung string, reads bool) {
		states, task := t.TempDir(), start(t, procs.Spec{Argv: sleeper()})
		before := holdings()
		abort := mountHung(t, hung, reads)
		calls := map[string]func(context.Context) error{}
		for name, change := range map[string]func(*procs.Spec){
			"Dir":      func(s *procs.Spec) { s.Dir = hung + "/dir" },
			"program":  func(s *procs.Spec) { s.Argv = []string{hung + "/program"} },
			"PATH":     func(s *procs.Spec) { s.Env = []string{"PATH=" + hung + ":/usr/bin:/bin"} },
			"StateDir": func(s *procs.Spec) { s.StateDir = hung + "/state" },
			"Helper":   func(s *procs.Spec) { s.Helper = hung + "/helper" },
			"NetNS":    func(s *procs.Spec) { s.NetNS = hung + "/netns" },
		} {
			for route, spec := range map[string]procs.Spec{"direct": {}, "helper": {Helper: viaHelper}, "supervised": {StateDir: states + "/" + name}} {
				spec.Argv = sleeper()
				change(&spec)
				calls[name+", "+route] = func(ctx context.Context) error {
					_, err := procs.Start(ctx, spec)
					return err
				}
				if route == "direct" && spec.StateDir+spec.Helper+spec.NetNS == "" {
					calls[name+", Exec"] = func(ctx context.Context) error {
						_, err := task.Exec(ctx, procs.Command{Argv: spec.Argv, Env: spec.Env, Dir: spec.Dir})
						return err
					}
				}
			}
		}
		mustAllGiveUp(t, hung, calls)

		// An entry of PATH that comes after the program's is never looked at.
		must.Eq(t, 0, wait(t, start(t, procs.Spec{Argv: sh(":"), Env: []string{"PATH=/usr/bin:/bin:" + hung}})).Code)
		abort()
		left, err := os.ReadDir(states)
		must.NoError(t, err)
		must.SliceEmpty(t, left)
		must.Eq(t, before, holdings())
	})
}

func TestStateDirCallsGiveUpOnAHungMount(t *testing.T) {
	eachHungMount(t, func(t *testing.T, parent string, reads bool) {
		ctx, dir := testenv.Context(t), parent+"/hung"
		task := start(t, procs.Spec{Argv: sleeper(), StateDir: dir})
		start(t, procs.Spec{Argv: sleeper(), StateDir: parent + "/other"})
		before := holdings()
		abort := mountHung(t, dir, reads)
		second := func(_ any, err error) error { return err }
		mustAllGiveUp(t, dir, map[string]func(context.Context) error{
			"Recover": func(ctx context.Context) error { return second(procs.Recover(ctx, dir)) },
			"Attach":  func(ctx context.Context) error { return second(procs.Attach(ctx, task.Handle())) },
			"List":    func(ctx context.Context) error { return second(procs.List(ctx, dir)) },
			"Destroy": func(ctx context.Context) error { return procs.Destroy(ctx, dir) },
		})

		// List answers for the others, even within a deadline that is shorter than its own.
		brief, cancel := context.WithTimeout(ctx, time.Duration(rounds(6, 2, 2))*time.Second)
		defer cancel()
		states, err := procs.List(brief, parent)
		must.NoError(t, err)
		must.Len(t, 2, states)
		must.ErrorIs(t, states[0].Err, context.DeadlineExceeded)
		must.True(t, states[1].Running)

		abort()
		testenv.Eventually(t, "all to be released", func() bool { return holdings() == before })
		mustRun(t, task.Handle().Process())
		must.NoError(t, procs.Destroy(ctx, dir))
		must.DirNotExists(t, dir)
	})
}

// The task's end sends its Task to read the exit record.
func TestCloseIsNotHeldUpByAHungMount(t *testing.T) {
	eachHungMount(t, func(t *testing.T, parent string, reads bool) {
		task := start(t, procs.Spec{Argv: sleeper(), StateDir: filepath.Join(parent, "state")})
		again := attach(t, task.Handle())
		supervisor := find(t, stat(t, task.PID()).Parent)
		mountHung(t, parent, reads)
		must.NoError(t, task.Signal(os.Kill))
		testenv.Eventually(t, "the supervisor to end", func() bool { return !running(supervisor) })
		brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err := again.Wait(brief)
		must.ErrorIs(t, err, context.DeadlineExceeded)
		must.NoError(t, again.Close())
	})
}
