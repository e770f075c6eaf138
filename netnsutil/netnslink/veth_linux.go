package netnslink

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

// An end is one link of the pair, and a connection to the namespace that has it.
type end struct {
	conn *netlink.Handle
	link netlink.Link
}

// A builder makes one pair. It opens all its descriptors before it changes anything,
// so its rollback needs none.
type builder struct {
	VethConfig
	ns           *nsys.Handle
	hostName     string
	host, inside end
	bridge       netlink.Link // nil without one
}

func connect(ctx context.Context, path string, c VethConfig, pair Pair) (err error) {
	b := &builder{VethConfig: c, hostName: pair.Host}
	if b.ns, err = nsys.OpenHandle(path); err != nil {
		return err
	}
	defer b.ns.Close()
	if err := b.ns.CheckConnectable(); err != nil {
		return err
	}
	// Without the lock, one call would take another's work for what a crash left.
	if err := sys.Poll(ctx, func() (bool, error) { return sys.TryLock(b.ns.FD()) }); err != nil {
		return fmt.Errorf("lock the namespace: %w", err)
	}
	defer sys.Unlock(b.ns.FD())
	if b.host.conn, err = nsys.Netlink(); err != nil {
		return err
	}
	defer b.host.conn.Close()
	if b.inside.conn, err = b.ns.Netlink(); err != nil {
		return err
	}
	defer b.inside.conn.Close()

	if err := b.checkHost(ctx); err != nil {
		return err
	}
	if complete, err := b.resume(); complete || err != nil {
		return err
	}
	if err := b.create(); err != nil {
		return err
	}
	if err := b.configure(ctx); err != nil {
		return errs.Join(err, b.remove())
	}
	return nil
}

// checkHost finds the bridge, and refuses an address that the host has.
func (b *builder) checkHost(ctx context.Context) (err error) {
	if b.Bridge != "" {
		switch b.bridge, err = b.host.conn.LinkByName(b.Bridge); {
		case nsys.IsNoLink(err):
			return fmt.Errorf("bridge %s: %w", b.Bridge, fs.ErrNotExist)
		case err != nil:
			return fmt.Errorf("bridge %s: %w", b.Bridge, err)
		case b.bridge.Type() != "bridge":
			return errs.Invalidf("link %s is a %s, not a bridge", b.Bridge, b.bridge.Type())
		case b.bridge.Attrs().Flags&net.FlagUp == 0:
			return fmt.Errorf("bridge %s: %w", b.Bridge, unix.ENETDOWN)
		}
	}
	own, err := findAddress(ctx, b.host.conn, nil, b.Address.Addr())
	if own != nil {
		return errs.Mark(fmt.Errorf("the host has the address %s itself", b.Address.Addr()), fs.ErrExist)
	}
	return err
}

// alias describes the pair. The host's end gets it last, so a pair without one is incomplete.
func (b *builder) alias() string {
	gateway, _ := b.Gateway.MarshalText() // empty if there is none
	return fmt.Sprintf("corral address=%s gateway=%s mtu=%d", b.Address, gateway, b.MTU)
}

// resume reports whether an earlier call has made the pair, and removes an incomplete one.
func (b *builder) resume() (complete bool, err error) {
	if b.inside.link, err = b.inside.conn.LinkByName(b.Name); nsys.IsNoLink(err) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("find %s: %w", b.Name, err)
	}
	ours, err := b.findPeer()
	switch {
	case err != nil:
		return false, fmt.Errorf("find the peer of %s: %w", b.Name, err)
	case ours && b.host.link.Attrs().Alias == b.alias():
		return true, nil
	case ours && b.host.link.Attrs().Alias == "":
		return false, b.remove()
	}
	return false, errs.Mark(fmt.Errorf("the namespace already has a different link named %s", b.Name), fs.ErrExist)
}

// findPeer reports whether the link inside is paired with the host's link of our name.
func (b *builder) findPeer() (found bool, err error) {
	if b.host.link, err = b.host.conn.LinkByName(b.hostName); nsys.IsNoLink(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	// An index means something only within one namespace.
	id, err := b.host.conn.GetNetNsIdByFd(b.ns.FD())
	attrs := b.host.link.Attrs()
	return b.host.link.Type() == "veth" && id >= 0 && attrs.NetNsID == id && attrs.ParentIndex == b.inside.link.Attrs().Index, err
}

// create makes the pair in one step, with one end already inside. So wherever this
// process dies, the host's end goes when the namespace does.
func (b *builder) create() error {
	link := netlink.NewVeth(netlink.NewLinkAttrs())
	link.Name, link.PeerName, link.PeerNamespace = b.hostName, b.Name, netlink.NsFd(b.ns.FD())
	if link.MTU = b.MTU; b.MTU == 0 && b.bridge != nil {
		link.MTU = b.bridge.Attrs().MTU // a bridge takes on the lowest MTU of its ports
	}
	// It also takes on their lowest hardware address, so the host's end has a high one.
	link.HardwareAddr = append(net.HardwareAddr{0xfe}, b.digest()[:5]...)
	link.PeerHardwareAddr = append(net.HardwareAddr{0x02}, b.digest()[:5]...)
	b.host.link = link
	switch err := b.host.conn.LinkAdd(link); {
	case errors.Is(err, unix.EEXIST):
		return errs.Mark(fmt.Errorf("the address %s is in use, by link %s", b.Address.Addr(), b.hostName), fs.ErrExist)
	case err != nil:
		return fmt.Errorf("add a veth pair: %w", err)
	}
	return nil
}

// remove deletes the pair, and with it the addresses and routes of both ends.
func (b *builder) remove() error {
	if err := b.host.conn.LinkDel(b.host.link); err != nil && !nsys.IsNoLink(err) {
		return fmt.Errorf("delete %s: %w", b.hostName, err)
	}
	return nil
}
