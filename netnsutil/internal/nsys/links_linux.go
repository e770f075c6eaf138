package nsys

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const loopbackIndex = 1

type link struct {
	index      int32
	name, kind string
}

// physical reports whether the kernel would return the link, not destroy it,
// when its namespace ends. Few hardware drivers name a kind.
func (l link) physical() bool {
	return l.kind == "" || l.kind == "can" || l.kind == "dsa" || l.kind == "ipoib"
}

func (n *namespace) FreeLinks(ctx context.Context) error {
	// The kernel can take for ever to release a device, and cannot be
	// interrupted. So the work has descriptors of its own, and can be left behind.
	fd, err := unix.FcntlInt(uintptr(n.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("dup", err)
	}
	home, err := unix.FcntlInt(uintptr(n.session.home), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		closeFD(fd)
		return os.NewSyscallError("dup", err)
	}
	done := make(chan error, 1)
	go func() {
		err := inside(fd, func() error { return freeLinks(ctx, home, link.physical) })
		closeFD(fd)
		closeFD(home)
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("free links: %w", ctx.Err())
	}
}

func freeLinks(ctx context.Context, home int, physical func(link) bool) error {
	links, err := listLinks(ctx)
	if err != nil {
		return fmt.Errorf("list links: %w", err)
	}
	// Virtual links go first, so that a card comes back with nothing stacked on it.
	for _, l := range links {
		if !physical(l) {
			if err := l.delete(ctx); err != nil {
				return fmt.Errorf("delete link %s: %w", l.name, err)
			}
		}
	}
	for _, l := range links {
		if physical(l) {
			if err := l.handBack(ctx, home); err != nil {
				return fmt.Errorf("hand back link %s: %w", l.name, err)
			}
		}
	}
	return nil
}

func (l link) delete(ctx context.Context) error {
	err := l.request(ctx, unix.RTM_DELLINK, nil)
	// ENODEV: it went with its peer or parent. EOPNOTSUPP: it is part of the namespace.
	if isAny(err, unix.ENODEV, unix.EOPNOTSUPP) {
		return nil
	}
	return err
}

// handBack moves l to home. If its name is taken there, it gets the one that
// the kernel would have chosen.
func (l link) handBack(ctx context.Context, home int) (err error) {
	for _, name := range []string{l.name, fmt.Sprintf("dev%d", l.index), "dev%d"} {
		attrs := appendAttr(nil, unix.IFLA_NET_NS_FD, native.AppendUint32(nil, uint32(home)))
		err = l.request(ctx, unix.RTM_SETLINK, appendAttr(attrs, unix.IFLA_IFNAME, []byte(name+"\x00")))
		if !errors.Is(err, unix.EEXIST) {
			break
		}
	}
	// EINVAL: it cannot move alone, as with wireless. EPERM: home belongs to an
	// outer user namespace. Only the namespace's end brings such a device back.
	if isAny(err, unix.ENODEV, unix.EINVAL, unix.EPERM) {
		return nil
	}
	return err
}

func (l link) request(ctx context.Context, op uint16, attrs []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := request(op, unix.NLM_F_ACK, append(linkMessage(l.index, 0), attrs...))
	return err
}

// LoopbackUp brings up loopback in the calling thread's namespace.
func LoopbackUp() error {
	if _, err := request(unix.RTM_SETLINK, unix.NLM_F_ACK, linkMessage(loopbackIndex, unix.IFF_UP)); err != nil {
		return fmt.Errorf("set loopback up: %w", err)
	}
	return nil
}

// listLinks returns every link but loopback.
func listLinks(ctx context.Context) ([]link, error) {
	// Only with some mask does the kernel make its packets large enough for every
	// link. Without, one with many names ends the dump early, and with success.
	const skipStats = 1 << 3 // RTEXT_FILTER_SKIP_STATS
	all := appendAttr(linkMessage(0, 0), unix.IFLA_EXT_MASK, native.AppendUint32(nil, skipStats))
	for ctx.Err() == nil {
		msgs, err := request(unix.RTM_GETLINK, unix.NLM_F_DUMP, all)
		if errors.Is(err, errDumpTorn) {
			continue
		} else if err != nil {
			return nil, err
		}
		var links []link
		for _, msg := range msgs {
			l, err := parseLink(msg)
			if err != nil {
				return nil, err
			}
			if l.index != loopbackIndex {
				links = append(links, l)
			}
		}
		return links, nil
	}
	return nil, ctx.Err()
}

func parseLink(msg []byte) (link, error) {
	if len(msg) < unix.SizeofIfInfomsg {
		return link{}, errMalformed
	}
	index, attrs := int32(native.Uint32(msg[4:])), msg[unix.SizeofIfInfomsg:]
	name, err := findAttr(attrs, unix.IFLA_IFNAME)
	if err != nil {
		return link{}, err
	}
	kind, err := findAttr(attrs, unix.IFLA_LINKINFO, unix.IFLA_INFO_KIND)
	return link{index, unix.ByteSliceToString(name), unix.ByteSliceToString(kind)}, err
}
