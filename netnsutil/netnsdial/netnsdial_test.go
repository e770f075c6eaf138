package netnsdial_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnsdial"
	"github.com/corral/corral/netnsutil/netnstest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestDialAndListen(t *testing.T) {
	netnstest.Sandbox(t, func() {
		ctx := testenv.Context(t)
		store, err := netnsutil.NewStore("driver")
		must.NoError(t, err)
		a, err := store.Create(ctx, "a")
		must.NoError(t, err)
		b, err := store.Create(ctx, "b")
		must.NoError(t, err)

		l, err := netnsdial.Listen(ctx, a, "tcp", "127.0.0.1:80")
		must.NoError(t, err)
		defer l.Close()
		conn, err := netnsdial.Dial(ctx, a, "tcp", "127.0.0.1:80")
		must.NoError(t, err)
		defer conn.Close()
		server, err := l.Accept()
		must.NoError(t, err)
		_, err = io.WriteString(server, "healthy")
		must.NoError(t, errors.Join(err, server.Close()))
		reply, err := io.ReadAll(conn)
		must.NoError(t, err)
		must.Eq(t, "healthy", string(reply))

		_, err = netnsdial.Dial(ctx, b, "tcp", "127.0.0.1:80")
		must.ErrorIs(t, err, syscall.ECONNREFUSED)
		must.ErrorContains(t, err, b)
		_, err = net.Dial("tcp", "127.0.0.1:80")
		must.ErrorIs(t, err, syscall.ECONNREFUSED)
	})
}

func TestBadInput(t *testing.T) {
	refused := func(ctx context.Context, path string, expect error) {
		t.Helper()
		_, dial := netnsdial.Dial(ctx, path, "tcp", "127.0.0.1:0")
		_, listen := netnsdial.Listen(ctx, path, "tcp", "127.0.0.1:0")
		for _, err := range []error{dial, listen} {
			must.ErrorIs(t, err, expect)
			must.ErrorContains(t, err, filepath.Base(path))
		}
	}
	dir := t.TempDir()
	var none context.Context
	refused(none, dir, fs.ErrInvalid)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	refused(ended, dir, context.Canceled)
	if runtime.GOOS != "linux" {
		refused(t.Context(), dir, errors.ErrUnsupported)
		return
	}
	refused(t.Context(), dir, netnsutil.ErrNotNamespace)
	refused(t.Context(), filepath.Join(dir, "missing"), fs.ErrNotExist)
}
