package nsys

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
)

// isPhysical reports whether the kernel would return the link, not destroy it,
// when its namespace ends. Few hardware drivers name a kind; package netlink calls
// the others "device".
func isPhysical(link netlink.Link) bool {
	return slices.Contains([]string{"device", "can", "dsa", "ipoib"}, link.Type())
}

func (n *namespace) FreeLinks(ctx context.Context) error {
	// The kernel can take for ever to release a device, and cannot be
	// interrupted. So the work has descriptors of its own, and can be left behind.
	ns, err := dup(n.fd)
	if err != nil {
		return err
	}
	home, err := dup(n.session.home)
	if err != nil {
		ns.Close()
		return err
	}
	done := make(chan error, 1)
	go func() {
		err := freeLinks(ctx, ns, home, isPhysical)
		ns.Close()
		home.Close()
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("free links: %w", ctx.Err())
	}
}

func dup(ns netns.NsHandle) (netns.NsHandle, error) {
	fd, err := unix.FcntlInt(uintptr(ns), unix.F_DUPFD_CLOEXEC, 0)
	return netns.NsHandle(fd), os.NewSyscallError("dup", err)
}

func freeLinks(ctx context.Context, ns, home netns.NsHandle, physical func(netlink.Link) bool) error {
	conn, links, err := listLinks(ctx, ns)
	if err != nil {
		return err
	}
	defer conn.Close()
	// Virtual links go first, so that a card comes back with nothing stacked on it.
	var cards []netlink.Link
	for _, link := range links {
		if err := ctx.Err(); err != nil {
			return err
		}
		// A link too large to read may be of either sort, so it gets both treatments.
		unread := link.Attrs().Name == ""
		if link.Attrs().Index == LoopbackIndex {
			continue
		}
		if unread || !physical(link) {
			// ENODEV: it went with its peer or parent. EOPNOTSUPP: it is part of the namespace.
			if err := conn.LinkDel(link); err != nil && !isAny(err, unix.ENODEV, unix.EOPNOTSUPP) {
				return fmt.Errorf("delete link %s: %w", link.Attrs().Name, err)
			}
		}
		if unread || physical(link) {
			cards = append(cards, link)
		}
	}
	for _, card := range cards {
		// EINVAL: it cannot move alone, as with wireless. EPERM: home belongs to an
		// outer user namespace. Only the namespace's end brings such a device back.
		if err := handBack(ctx, conn, card, home); err != nil && !isAny(err, unix.ENODEV, unix.EINVAL, unix.EPERM) {
			return fmt.Errorf("hand back link %s: %w", card.Attrs().Name, err)
		}
	}
	return nil
}

// handBack moves a link to home. It settles clashes there as the kernel does when a
// namespace ends: the link loses the alternative names that are taken, and if its own
// name is taken it becomes "dev" and a number.
func handBack(ctx context.Context, conn *netlink.Handle, link netlink.Link, home netns.NsHandle) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	attrs := link.Attrs()
	if attrs.Name == "" { // its names are unknown, so a clash is left to the namespace's end
		if err := conn.LinkSetNsFd(link, int(home)); !errors.Is(err, unix.EEXIST) {
			return err
		}
		return nil
	}
	taken, err := namesIn(ctx, home)
	if err != nil {
		return err
	}
	for _, name := range attrs.AltNames {
		if taken[name] {
			if err := conn.LinkDelAltName(link, name); err != nil {
				return fmt.Errorf("drop alternative name %s: %w", name, err)
			}
		}
	}
	if !taken[attrs.Name] {
		return conn.LinkSetNsFd(link, int(home))
	}
	// Before Linux 6.2 only a link that is down can be renamed. Moving takes it down anyway.
	if err := conn.LinkSetDown(link); err != nil {
		return err
	}
	for name, next := "dev"+strconv.Itoa(attrs.Index), 0; ; name, next = "dev"+strconv.Itoa(next), next+1 {
		if taken[name] {
			continue
		}
		// EEXIST: the name is taken inside the namespace.
		if err := conn.LinkSetName(link, name); err == nil {
			return conn.LinkSetNsFd(link, int(home))
		} else if !errors.Is(err, unix.EEXIST) || ctx.Err() != nil {
			return errs.Join(err, ctx.Err())
		}
	}
}

// namesIn returns the names and alternative names of a namespace's links.
func namesIn(ctx context.Context, ns netns.NsHandle) (map[string]bool, error) {
	conn, links, err := listLinks(ctx, ns)
	if err != nil {
		return nil, err
	}
	conn.Close()
	names := map[string]bool{}
	for _, link := range links {
		names[link.Attrs().Name] = true
		for _, name := range link.Attrs().AltNames {
			names[name] = true
		}
	}
	return names, nil
}
