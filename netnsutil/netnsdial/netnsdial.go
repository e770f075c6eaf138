package netnsdial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/netnsutil"
)

// Dial is [net.Dialer.DialContext] from inside the network namespace at path.
// Any goroutine may use the connection.
func Dial(ctx context.Context, path, network, address string) (conn net.Conn, err error) {
	// Happy Eyeballs is off, since it would dial from other goroutines, outside the namespace.
	dialer := net.Dialer{FallbackDelay: -1}
	err = inside(ctx, "dial", path, len(network)+len(address), func() (err error) {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen is [net.ListenConfig.Listen] inside the network namespace at path.
// Any goroutine may use the listener.
func Listen(ctx context.Context, path, network, address string) (l net.Listener, err error) {
	err = inside(ctx, "listen", path, len(network)+len(address), func() (err error) {
		l, err = new(net.ListenConfig).Listen(ctx, network, address)
		return err
	})
	return l, err
}

// maxAddress keeps errors short: those of package net quote the whole address.
const maxAddress = 1024

// probeIP runs package net's test for IPv6 in the caller's own namespace.
var probeIP sync.Once

// inside checks the arguments, and calls f in the namespace.
func inside(ctx context.Context, op, path string, addressLen int, f func() error) error {
	named := func(err error) error {
		if err == nil {
			return nil
		}
		return fmt.Errorf("netnsdial: %s in %.300q: %w", op, path, err)
	}
	if err := errs.CheckContext(ctx); err != nil {
		return named(err)
	}
	if addressLen > maxAddress {
		return named(errs.Invalidf("network and address are over %d bytes", maxAddress))
	}
	// Package net tests once per process whether IPv6 works, and a namespace without it would
	// turn it off for the whole program. A listener that is never bound sets off the test.
	probeIP.Do(func() {
		abandon := func(_, _ string, _ syscall.RawConn) error { return errors.ErrUnsupported }
		_, _ = (&net.ListenConfig{Control: abandon}).Listen(context.Background(), "tcp", ":0")
	})
	return netnsutil.Do(path, func() error { return named(f()) })
}
