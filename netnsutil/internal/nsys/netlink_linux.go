package nsys

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// LoopbackIndex is the index of loopback in every namespace.
const LoopbackIndex = 1

// Netlink opens a connection to the calling thread's namespace.
func Netlink() (*netlink.Handle, error) {
	conn, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	_ = conn.SetSocketTimeout(time.Minute) // fails only below a microsecond
	return conn, nil
}

// Netlink opens a connection to the namespace, which any goroutine may use.
func (h *Handle) Netlink() (*netlink.Handle, error) { return netlinkAt(h.fd) }

// netlinkAt is in place of netlink.NewHandleAt, which enters on the caller's thread,
// perhaps the main one, and leaves the thread there if it cannot go back.
func netlinkAt(ns netns.NsHandle) (conn *netlink.Handle, err error) {
	err = inside(ns, func() (err error) {
		conn, err = Netlink()
		return err
	})
	return conn, err
}

// LoopbackUp brings up loopback in the calling thread's namespace.
func LoopbackUp() error {
	if err := netlink.LinkSetUp(linkAt(LoopbackIndex)); err != nil {
		return fmt.Errorf("set loopback up: %w", err)
	}
	return nil
}

func linkAt(index int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
}

// Dump calls list until its result was not interrupted by a change.
func Dump[T any](ctx context.Context, list func() ([]T, error)) ([]T, error) {
	for ctx.Err() == nil {
		if all, err := list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			return all, err
		}
	}
	return nil, ctx.Err()
}

// IsNoLink reports whether err says that a link does not exist.
func IsNoLink(err error) bool {
	_, notFound := errors.AsType[netlink.LinkNotFoundError](err)
	return notFound || errors.Is(err, unix.ENODEV)
}

// listLinksOneByOne is for a namespace whose links cannot be listed together. Some
// 490 alternative names make a link's description larger than the 64 KiB that
// package netlink reads, and it fails with EINVAL. Of such a link, this returns the
// index alone.
func listLinksOneByOne(ctx context.Context, ns netns.NsHandle, conn *netlink.Handle) ([]netlink.Link, error) {
	// The dump of statistics has a short message for each link. Both the request and
	// the answers begin with a struct if_stats_msg.
	const indexAt, filterAt, size = 4, 8, 12
	header := make([]byte, size)
	nl.NativeEndian().PutUint32(header[filterAt:], 1<<(unix.IFLA_STATS_LINK_64-1))
	var messages [][]byte
	err := inside(ns, func() (err error) {
		messages, err = Dump(ctx, func() ([][]byte, error) {
			request := nl.NewNetlinkRequest(unix.RTM_GETSTATS, unix.NLM_F_DUMP)
			request.AddRawData(header)
			return request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWSTATS)
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	var links []netlink.Link
	for _, message := range messages {
		index := int(nl.NativeEndian().Uint32(message[indexAt:]))
		switch link, err := conn.LinkByIndex(index); {
		case err == nil:
			links = append(links, link)
		case errors.Is(err, unix.EINVAL):
			links = append(links, linkAt(index))
		case !IsNoLink(err):
			return nil, err
		}
	}
	return links, nil
}

// listLinks returns the links of ns, and a connection to it for the caller to close.
func listLinks(ctx context.Context, ns netns.NsHandle) (*netlink.Handle, []netlink.Link, error) {
	conn, err := netlinkAt(ns)
	if err != nil {
		return nil, nil, err
	}
	links, err := Dump(ctx, conn.LinkList)
	if errors.Is(err, unix.EINVAL) {
		conn.Close() // it still holds the rest of the dump
		if conn, err = netlinkAt(ns); err != nil {
			return nil, nil, err
		}
		links, err = listLinksOneByOne(ctx, ns, conn)
	}
	if err != nil {
		conn.Close()
		return nil, nil, fmt.Errorf("list links: %w", err)
	}
	return conn, links, nil
}

// Links returns the namespace's links. One whose description is too large to read
// has only its index.
func (h *Handle) Links(ctx context.Context) ([]netlink.Link, error) {
	conn, links, err := listLinks(ctx, h.fd)
	if err == nil {
		conn.Close()
	}
	return links, err
}
