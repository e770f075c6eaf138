package reaper_test

import (
	"errors"
	"io/fs"
	"os/exec"
	"runtime"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs/reaper"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestBadInput(t *testing.T) {
	must.ErrorIs(t, reaper.Run(nil), fs.ErrInvalid)
	must.ErrorIs(t, reaper.Hold(nil), fs.ErrInvalid)
	must.ErrorIs(t, reaper.Run(exec.Command("no-such-program")), exec.ErrNotFound)
	must.ErrorIs(t, reaper.Hold(func() error { return fs.ErrClosed }), fs.ErrClosed)
	must.NoError(t, new(reaper.Reaper).Close())
	must.NoError(t, (*reaper.Reaper)(nil).Close())
}

func TestOneAtATime(t *testing.T) {
	first, err := reaper.Start()
	if runtime.GOOS != "linux" {
		must.ErrorIs(t, err, errors.ErrUnsupported)
		return
	}
	must.NoError(t, err)
	_, err = reaper.Start()
	must.ErrorIs(t, err, reaper.ErrRunning)
	must.NoError(t, first.Close())

	second, err := reaper.Start()
	must.NoError(t, err)
	must.NoError(t, first.Close())
	_, err = reaper.Start()
	must.ErrorIs(t, err, reaper.ErrRunning)
	must.NoError(t, second.Close())
}
