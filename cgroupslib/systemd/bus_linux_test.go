package systemd

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

// mockBus returns the address of a socket whose first client is served by f.
func mockBus(t *testing.T, f func(net.Conn)) string {
	path := filepath.Join(t.TempDir(), "bus")
	listener, err := net.Listen("unix", path)
	must.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			f(conn)
		}
	}()
	return "unix:path=" + path
}

func TestNoBus(t *testing.T) {
	for _, address := range []string{"unix:path=" + t.TempDir() + "/none", "unix:", "nonsense"} {
		_, err := connect(testenv.Context(t), address)
		must.ErrorIs(t, err, ErrNoManager)
		must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
		must.False(t, errors.Is(err, fs.ErrNotExist))
	}
}

func TestBusRefuses(t *testing.T) {
	_, err := connect(testenv.Context(t), mockBus(t, func(conn net.Conn) {
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			_, _ = io.WriteString(conn, "REJECTED EXTERNAL\r\n")
		}
	}))
	must.ErrorIs(t, err, ErrRefused)
	must.ErrorIs(t, err, cgroupslib.ErrNotDelegated)
}

func TestSilentBus(t *testing.T) {
	for name, replies := range map[string][]string{
		"at once":      nil,
		"after log-in": {"REJECTED EXTERNAL", "OK 0123456789abcdef0123456789abcdef", "ERROR", ""},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(testenv.Context(t))
			defer cancel()
			_, err := connect(ctx, mockBus(t, func(conn net.Conn) {
				in := bufio.NewReader(conn)
				for _, reply := range replies {
					if _, err := in.ReadString('\n'); err == nil && reply != "" {
						_, _ = io.WriteString(conn, reply+"\r\n")
					}
				}
				_, _ = in.ReadByte() // the client now waits for an answer
				cancel()
				_, _ = io.Copy(io.Discard, in)
			}))
			must.ErrorIs(t, err, context.Canceled)
			must.False(t, errors.Is(err, cgroupslib.ErrUnavailable))
		})
	}
}

func TestNotBooted(t *testing.T) {
	if _, err := os.Stat("/run/systemd/system"); err == nil {
		t.Skip("systemd is running")
	}
	host := testcg.Host(t)
	_, err := Claim(testenv.Context(t), host, testenv.Name())
	must.ErrorIs(t, err, ErrNoManager)
	must.ErrorIs(t, Release(testenv.Context(t), host, testenv.Name()), ErrNoManager)
}

func TestNeedsV2(t *testing.T) {
	testenv.Guest(t)
	host := testcg.Host(t)
	if host.Mode() == cgroupslib.V2 {
		t.Skip("needs cgroup v1")
	}
	must.NoError(t, os.MkdirAll("/run/systemd/system", 0o755))
	defer func() { must.NoError(t, errors.Join(os.Remove("/run/systemd/system"), os.Remove("/run/systemd"))) }()
	_, err := Claim(testenv.Context(t), host, testenv.Name())
	must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
	must.ErrorContains(t, err, "cgroup v2")
}
