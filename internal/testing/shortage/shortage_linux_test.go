package shortage_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// needs checks that op fails with errno exactly while less than n is free, and
// that it works afterwards.
func needs(t *testing.T, under shortage.Under, n byte, errno syscall.Errno, op func() error) {
	t.Helper()
	err := under(func(context.Context) error { return op() })
	if free := filepath.Base(t.Name())[0] - '0'; free < n {
		must.ErrorIs(t, err, errno)
	} else {
		must.NoError(t, err)
	}
	must.NoError(t, op())
}

func TestDescriptors(t *testing.T) {
	must.Eq(t, 2, shortage.Descriptors(t, func(t *testing.T, under shortage.Under) {
		needs(t, under, 2, syscall.EMFILE, func() error {
			r, w, err := os.Pipe()
			r.Close()
			w.Close()
			return err
		})
	}))
}

func TestFullDisk(t *testing.T) {
	shortage.FullDisk(t, func(t *testing.T, dir string, under shortage.Under) {
		n := byte(1)
		if strings.Contains(t.Name(), "blocks") {
			n = 3
		}
		needs(t, under, n, syscall.ENOSPC, func() error {
			return os.WriteFile(filepath.Join(dir, "f"), make([]byte, 3*os.Getpagesize()), 0o600)
		})
	})
}

func TestReadOnlyDisk(t *testing.T) {
	shortage.ReadOnlyDisk(t, func(t *testing.T, dir string, under shortage.Under) {
		for range 2 { // the second time, a file is open for writing
			must.ErrorIs(t, under(func(context.Context) error { return os.Mkdir(filepath.Join(dir, "d"), 0o700) }), syscall.EROFS)
			f, err := os.CreateTemp(dir, "")
			must.NoError(t, err)
			t.Cleanup(func() { f.Close() })
		}
	})
}

func TestPids(t *testing.T) {
	shortage.Pids(t, func(t *testing.T, under shortage.Under) {
		must.NoError(t, exec.Command("true").Run()) // the first start also forks a probe
		needs(t, under, 1, syscall.EAGAIN, func() error { return exec.Command("true").Run() })
	})
}
