package netnsutil

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/corral/corral/netnsutil/internal/nsys"
)

// Do calls f inside the network namespace at path, and returns f's error as it
// is. If path is something else, the error matches [ErrNotNamespace].
//
// f runs on a thread of its own, never the main one, which ends afterwards, so
// whatever else f changes on the thread goes with it. Sockets that f opens and
// programs that it starts stay in the namespace; goroutines that it starts are
// outside. f must not undo the thread lock with a surplus
// [runtime.UnlockOSThread]. Calls may nest. A panic or [runtime.Goexit] in f
// continues in the caller.
func Do(path string, f func() error) error {
	if f == nil {
		return opError("enter", path, invalid("nil function"))
	}
	var result error
	if err := nsys.Do(path, func() { result = f() }); err != nil {
		return opError("enter", path, withHint(err))
	}
	return result
}

// Open opens the network namespace at path, to move a link there or to hand it
// to another process. If path is something else, the error matches
// [ErrNotNamespace]. The file keeps the namespace alive until it is closed.
func Open(path string) (*os.File, error) {
	f, err := nsys.Open(path)
	return f, opError("open", path, err)
}

// Procs returns the sorted IDs of the processes that have a thread in the
// network namespace at path, among those that the caller may inspect.
func Procs(path string) ([]int, error) {
	pids, err := nsys.Procs(path)
	return pids, opError("list processes in", path, err)
}

// Dial is [net.Dialer.DialContext] from inside the network namespace at path.
// Any goroutine may use the connection. A host name is looked up outside, by the
// caller's resolver. Give an IPv6 zone as a number: package net keeps one table
// of interface names for the whole process.
func Dial(ctx context.Context, path, network, address string) (conn net.Conn, err error) {
	// Racing IPv4 against IPv6 would dial from other goroutines, outside.
	dialer := net.Dialer{FallbackDelay: -1}
	err = withNet(ctx, path, func() (err error) {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, opError("dial in", path, err)
}

// Listen is [net.ListenConfig.Listen] inside the network namespace at path.
// Any goroutine may use the listener. Names are treated as by [Dial].
func Listen(ctx context.Context, path, network, address string) (l net.Listener, err error) {
	err = withNet(ctx, path, func() (err error) {
		l, err = new(net.ListenConfig).Listen(ctx, network, address)
		return err
	})
	return l, opError("listen in", path, err)
}

var probeIP sync.Once

func withNet(ctx context.Context, path string, f func() error) (result error) {
	if err := checkContext(ctx); err != nil {
		return err
	}
	// Package net finds out once per process whether IPv6 works. Make it do so
	// outside, with a listener that is abandoned before it is bound.
	probeIP.Do(func() {
		abandon := func(_, _ string, _ syscall.RawConn) error { return errors.ErrUnsupported }
		_, _ = (&net.ListenConfig{Control: abandon}).Listen(context.Background(), "tcp", ":0")
	})
	if err := nsys.Do(path, func() { result = f() }); err != nil {
		return withHint(err)
	}
	return result
}
