package oomscore_test

import (
	"context"
	"errors"
	"io/fs"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/oomscore"
)

// retried runs call under a shortage. If it fails, that must be the cause; it then calls
// failed, and tries again.
func retried(t *testing.T, under shortage.Under, call func() error, failed func()) {
	t.Helper()
	if err := under(func(context.Context) error { return call() }); err != nil {
		must.ErrorIs(t, err, syscall.EMFILE)
		must.False(t, errors.Is(err, fs.ErrNotExist) || errors.Is(err, cgroupslib.ErrUnavailable), must.Sprint(err))
		failed()
		must.NoError(t, call())
	}
}

func TestShortageInSet(t *testing.T) {
	must.Eq(t, 1, shortage.Descriptors(t, func(t *testing.T, under shortage.Under) {
		pid := sleeper(t)
		before := score(t, pid)
		retried(t, under, func() error { return oomscore.Set(pid, 1000) }, func() { must.Eq(t, before, score(t, pid)) })
		must.Eq(t, 1000, score(t, pid))
	}))
}

func TestShortageInWatchAndKills(t *testing.T) {
	k := testcg.On(t, testcg.Host(t), "memory")
	shortage.Descriptors(t, func(t *testing.T, under shortage.Under) {
		g := k.Create(testenv.Name(), tight)
		var events <-chan oomscore.Event
		retried(t, under, func() (err error) { events, err = oomscore.Watch(t.Context(), g); return err }, func() {})
		t.Cleanup(func() { drain(t, events) })
		k.Overrun(g, g)
		expect(t, events, 1, oomscore.OwnLimit)
		var kills uint64
		retried(t, under, func() (err error) { kills, err = oomscore.Kills(g); return err }, func() {})
		must.Eq(t, 1, kills)
	})
}

func TestShortageInWatchHigh(t *testing.T) {
	k := testcg.On(t, testcg.Host(t), "memory")
	shortage.Descriptors(t, func(t *testing.T, under shortage.Under) {
		g := k.Create(testenv.Name(), none)
		before, err := g.Limits()
		must.NoError(t, err)
		unchanged := func() {
			after, err := g.Limits()
			must.NoError(t, err)
			must.Eq(t, before, after)
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var warnings <-chan oomscore.Warning
		retried(t, under, func() (err error) { warnings, err = oomscore.WatchHigh(ctx, g, 8*mib); return err }, unchanged)
		cancel()
		_, open := next(t, warnings)
		must.False(t, open)
		unchanged()
	})
}

func TestKillWithNoDescriptorFreeIsReportedLater(t *testing.T) {
	k := testcg.On(t, testcg.Host(t), "memory")
	g := k.Create("task", tight)
	events := watch(t, g)
	cmd := testcg.Shell(t, g, "kill -STOP $$; exec dd if=/dev/zero of=/dev/null count=1 bs=16M")
	var status syscall.WaitStatus
	_, err := syscall.Wait4(cmd.Process.Pid, &status, syscall.WUNTRACED, nil)
	must.NoError(t, err)

	lift := shortage.LimitDescriptors(t, 0)
	must.NoError(t, cmd.Process.Signal(syscall.SIGCONT))
	state, err := cmd.Process.Wait()
	must.NoError(t, err)
	must.Eq(t, "signal: killed", state.String())
	select { // Wait has freed one descriptor, and a look takes two
	case e := <-events:
		t.Fatalf("got %+v with nothing to read it by", e)
	case <-time.After(100 * time.Millisecond):
	}
	lift()
	e, _ := next(t, events)
	must.NoError(t, e.Err)
	must.Eq(t, 1, e.Kills)
}
