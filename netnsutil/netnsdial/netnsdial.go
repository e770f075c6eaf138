package netnsdial

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"sync"
	"syscall"

	"github.com/corral/corral/netnsutil"
)

// Dial is [net.Dialer.DialContext] from inside the network namespace at path.
// Any goroutine may use the connection.
func Dial(ctx context.Context, path, network, address string) (conn net.Conn, err error) {
	// Racing IPv4 against IPv6 would dial from other goroutines, outside.
	dialer := net.Dialer{FallbackDelay: -1}
	err = inside(ctx, "dial", path, func() (err error) {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen is [net.ListenConfig.Listen] inside the network namespace at path.
// Any goroutine may use the listener.
func Listen(ctx context.Context, path, network, address string) (l net.Listener, err error) {
	err = inside(ctx, "listen", path, func() (err error) {
		l, err = new(net.ListenConfig).Listen(ctx, network, address)
		return err
	})
	return l, err
}

var probeIP sync.Once

func inside(ctx context.Context, op, path string, f func() error) error {
	named := func(err error) error {
		if err == nil {
			return nil
		}
		return fmt.Errorf("netnsdial: %s in %.300q: %w", op, path, err)
	}
	if ctx == nil {
		return named(fmt.Errorf("%w: nil context", fs.ErrInvalid))
	}
	if err := ctx.Err(); err != nil {
		return named(err)
	}
	// Package net finds out once per process whether IPv6 works. Make it do so
	// outside, with a listener that is abandoned before it is bound.
	probeIP.Do(func() {
		abandon := func(_, _ string, _ syscall.RawConn) error { return errors.ErrUnsupported }
		_, _ = (&net.ListenConfig{Control: abandon}).Listen(context.Background(), "tcp", ":0")
	})
	return netnsutil.Do(path, func() error { return named(f()) })
}
