package netnslink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

// hostLinkLocal is the address from which the host asks for a task's hardware address
// when it forwards IPv6. The one that the kernel makes is unusable for a second or two.
var hostLinkLocal = netip.MustParsePrefix("fe80::1/64")

// configure brings a new pair into use.
func (b *builder) configure(ctx context.Context) error {
	address, routed := b.Address.Addr(), b.bridge == nil
	steps := []struct {
		needed bool
		what   string
		do     func() error
	}{
		{true, "find the end inside", func() (err error) { b.inside.link, err = b.inside.conn.LinkByName(b.Name); return err }},
		{!routed, "join bridge " + b.Bridge, func() error { return b.host.conn.LinkSetMaster(b.host.link, b.bridge) }},
		{true, "set the host's end up", b.host.setUp},
		{true, "set the end inside up", b.inside.setUp},
		{true, "add the address", func() error { return b.inside.addAddress(b.Address, !routed) }},
		{routed, "give the host's end its address", func() error { return b.host.addAddress(only(b.Gateway), false) }},
		{routed && address.Is6() && !b.Gateway.IsLinkLocalUnicast() && address != hostLinkLocal.Addr(),
			"give the host's end a link-local address", func() error { return b.host.addAddress(hostLinkLocal, false) }},
		{routed, "add the host's route to " + address.String(), func() error { return b.host.addRouteTo(address) }},
		{b.Gateway.IsValid(), "add the route to the gateway", func() error { return b.inside.addRouteTo(b.Gateway) }},
		{b.Gateway.IsValid(), "add the default route", func() error {
			return b.inside.conn.RouteAdd(&netlink.Route{LinkIndex: b.inside.link.Attrs().Index, Gw: b.Gateway.AsSlice()})
		}},
		{true, "wait for the link", func() error { return b.awaitReady(ctx) }},
		{true, "mark the pair as complete", func() error { return b.host.conn.LinkSetAlias(b.host.link, b.alias()) }},
	}
	for _, step := range steps {
		err := ctx.Err()
		if err == nil && step.needed {
			err = step.do()
		}
		if err != nil {
			return fmt.Errorf("%s: %w", step.what, err)
		}
	}
	return nil
}

func (e *end) setUp() error { return e.conn.LinkSetUp(e.link) }

// addAddress adds p, and if onLink is set, the route to the rest of its subnet.
func (e *end) addAddress(p netip.Prefix, onLink bool) error {
	addr := &netlink.Addr{IPNet: ipNet(p)}
	if p.Addr().Is6() {
		addr.Flags |= unix.IFA_F_NODAD // looking for duplicates takes a second or more
	}
	if !onLink {
		addr.Flags |= unix.IFA_F_NOPREFIXROUTE
	}
	err := e.conn.AddrAdd(e.link, addr)
	if errors.Is(err, unix.EACCES) && p.Addr().Is6() {
		return fmt.Errorf("IPv6 is turned off by the sysctl disable_ipv6: %w", errors.ErrUnsupported)
	}
	return err
}

func (e *end) addRouteTo(a netip.Addr) error {
	return e.conn.RouteAdd(&netlink.Route{LinkIndex: e.link.Attrs().Index, Dst: ipNet(only(a)), Scope: netlink.SCOPE_LINK})
}

// awaitReady waits for what the kernel does in the background: a link drops packets
// until its carrier has been noticed, and an IPv6 address until it has a local route.
func (b *builder) awaitReady(ctx context.Context) error {
	gatewaySide := b.host
	if b.bridge != nil {
		gatewaySide.link = b.bridge // which had no carrier if this is its first port
	}
	for _, wait := range []struct {
		end
		address netip.Addr
	}{{b.inside, b.Address.Addr()}, {b.host, netip.Addr{}}, {gatewaySide, b.Gateway}} {
		if err := sys.Poll(ctx, func() (bool, error) { return wait.isReady(ctx, wait.address) }); err != nil {
			return fmt.Errorf("%s: %w", wait.link.Attrs().Name, err)
		}
	}
	return nil
}

// isReady reports whether the link carries traffic, and receives it for a if it has that address.
func (e end) isReady(ctx context.Context, a netip.Addr) (bool, error) {
	link, err := e.conn.LinkByIndex(e.link.Attrs().Index)
	if err != nil || link.Attrs().RawFlags&unix.IFF_RUNNING == 0 {
		return false, err
	}
	if !a.Is6() {
		return true, nil
	}
	addr, err := findAddress(ctx, e.conn, link, a)
	if addr == nil || addr.Flags&unix.IFA_F_DADFAILED != 0 { // then another machine has it
		return true, err
	}
	// The route goes in after the address has stopped being tentative, or with NODAD never was.
	local := &netlink.Route{Table: unix.RT_TABLE_LOCAL, LinkIndex: link.Attrs().Index, Dst: ipNet(only(a))}
	routes, err := nsys.Dump(ctx, func() ([]netlink.Route, error) {
		return e.conn.RouteListFiltered(netlink.FAMILY_V6, local, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_OIF|netlink.RT_FILTER_DST)
	})
	return len(routes) > 0, err
}

// findAddress returns nil unless link has the address a. A nil link stands for any.
func findAddress(ctx context.Context, conn *netlink.Handle, link netlink.Link, a netip.Addr) (*netlink.Addr, error) {
	family := netlink.FAMILY_V6
	if a.Is4() {
		family = netlink.FAMILY_V4
	}
	all, err := nsys.Dump(ctx, func() ([]netlink.Addr, error) { return conn.AddrList(link, family) })
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	for _, addr := range all {
		if addr.IP.Equal(a.AsSlice()) {
			return &addr, nil
		}
	}
	return nil, nil
}

// only is the prefix that holds a alone.
func only(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
