package netnslink

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/corral/corral/internal/errs"
)

// VethConfig describes a veth pair. Both addresses are IPv4, or both IPv6.
type VethConfig struct {
	// Address is that of the end inside, such as 10.88.0.2/24. Without a Bridge, all
	// traffic goes through the host whatever the prefix length, so any number of
	// namespaces can share a subnet and a Gateway.
	Address netip.Prefix
	// Gateway is the address of the host's end, and the namespace's default route.
	// With a Bridge it is only the route: the bridge or a machine behind it must have
	// the address. It may then be zero, for no default route.
	Gateway netip.Addr
	// Bridge, if set, names a bridge for the host's end to join. It must exist and be
	// up. If it runs the spanning tree protocol, traffic waits for that.
	Bridge string
	// Name is that of the end inside. The default is "eth0".
	Name string
	// MTU is from 68 (1280 for IPv6) to 65535. The default is the bridge's, or 1500.
	MTU int
}

// A Pair is the two ends of a veth, by name.
type Pair struct {
	// Host is "crl" and twelve hex digits, which follow from the address and the bridge.
	Host string
	// Inside is the end in the namespace.
	Inside string
}

// Veth gives the namespace at path an address and a default route through the host.
// Traffic flows as soon as it returns. Deleting the namespace with a netnsutil.Store
// takes away all that Veth made. For both IPv4 and IPv6, call it twice, with two Names.
//
// If it fails, nothing has changed. Calling it again with the same c is harmless, and
// finishes what a crash interrupted. The error matches [io/fs.ErrExist] if the address
// is the host's or another pair's, or if the namespace has some other link of that
// name or another default route. It matches [io/fs.ErrNotExist] if there is no such
// namespace or bridge, and [io/fs.ErrInvalid] for a bad c or the host's own namespace.
//
// Veth gives up when ctx ends, or after a minute.
func Veth(ctx context.Context, path string, c VethConfig) (Pair, error) {
	pair, err := veth(ctx, path, c)
	if err != nil {
		return Pair{}, fmt.Errorf("netnslink: connect %.300q: %w", path, err)
	}
	return pair, nil
}

func veth(ctx context.Context, path string, c VethConfig) (Pair, error) {
	if err := errs.CheckContext(ctx); err != nil {
		return Pair{}, err
	}
	c.Name = cmp.Or(c.Name, "eth0")
	if err := c.check(); err != nil {
		return Pair{}, err
	}
	pair := Pair{Host: "crl" + hex.EncodeToString(c.digest()[:6]), Inside: c.Name}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return pair, systemAt(path).Veth(ctx, path, c, pair)
}

// digest is where the host end's name and both hardware addresses come from. So the
// kernel refuses a second pair with the same address, and neighbours' caches stay
// right when an address passes to the next task.
func (c VethConfig) digest() []byte {
	sum := sha256.Sum256([]byte(c.Address.Addr().String() + " " + c.Bridge))
	return sum[:]
}

func (c VethConfig) check() error {
	address, minMTU := c.Address.Addr(), 68
	if address.Is6() {
		minMTU = 1280
	}
	switch {
	case !c.Address.IsValid():
		return errs.Invalidf("no Address: want one such as 10.88.0.2/24")
	case !isUnicast(address):
		return errs.Invalidf("Address %s is not one that a link can have", c.Address)
	case isSubnetOrBroadcast(c.Address):
		return errs.Invalidf("Address %s is the subnet's own or its broadcast address", c.Address)
	case c.MTU != 0 && (c.MTU < minMTU || c.MTU > 65535):
		return errs.Invalidf("MTU is %d: want %d to 65535", c.MTU, minMTU)
	case !isLinkName(c.Name):
		return errs.Invalidf("Name %.40q: %s", c.Name, linkNameRule)
	case c.Bridge != "" && !isLinkName(c.Bridge):
		return errs.Invalidf("Bridge %.40q: %s", c.Bridge, linkNameRule)
	case !c.Gateway.IsValid() && c.Bridge != "":
		return nil
	case !c.Gateway.IsValid():
		return errs.Invalidf("no Gateway: the host's end needs an address")
	case !isUnicast(c.Gateway) || c.Gateway.Zone() != "":
		return errs.Invalidf("Gateway %.60s is not an address that a link can have", c.Gateway)
	case c.Gateway.Is4() != address.Is4():
		return errs.Invalidf("Address %s and Gateway %s must both be IPv4 or both IPv6", c.Address, c.Gateway)
	case c.Gateway == address:
		return errs.Invalidf("Address and Gateway are both %s", address)
	}
	return nil
}

func isUnicast(a netip.Addr) bool {
	return (a.IsGlobalUnicast() || a.IsLinkLocalUnicast()) && !a.Is4In6()
}

// isSubnetOrBroadcast reports whether p is the first or last address of an IPv4
// subnet that has more than two.
func isSubnetOrBroadcast(p netip.Prefix) bool {
	return p.Addr().Is4() && p.Bits() < 31 && (p == p.Masked() || !p.Contains(p.Addr().Next()))
}

const linkNameRule = "want 1 to 15 printable ASCII characters without space, slash, colon or percent sign"

func isLinkName(name string) bool {
	return len(name) <= 15 && name != "." && name != ".." &&
		!strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune("/:%", r) })
}
