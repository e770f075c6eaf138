package netnstest

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/corral/corral/netnsutil/netnslink"
)

// A link is one that netnslink.Veth or a CNI plugin made in a fake namespace.
type link struct {
	address  netip.Prefix
	veth     netnslink.VethConfig // zero for a plugin's
	counters netnslink.Counters
}

// Addresses returns what [netnslink.Veth] and CNI plugins have given a namespace, in
// the order of its links' names.
func (h *Host) Addresses(name string) (addresses []netip.Prefix) {
	h.t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	links := h.find(name).links
	for _, name := range slices.Sorted(maps.Keys(links)) {
		addresses = append(addresses, links[name].address)
	}
	return addresses
}

// SetCounters sets what [netnslink.Stats] reports for one of a namespace's links.
func (h *Host) SetCounters(name, link string, c netnslink.Counters) {
	h.t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	if l := h.find(name).links[link]; l != nil {
		l.counters = c
	} else {
		h.t.Fatalf("netnstest: namespace %q has no link %q", name, link)
	}
}

// FailConnect makes [netnslink.Veth], and CNI's ADD and CHECK, fail with err for the
// namespace called name, until it is called with nil.
func (h *Host) FailConnect(name string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failConnect[name] = err
}

// network answers packages netnslink and netnscni for a Host.
type network struct{ *Host }

// at needs n.mu.
func (n network) at(path string) (*namespace, error) {
	if ns := n.names[filepath.Base(path)]; ns != nil {
		return ns, nil
	}
	return nil, fs.ErrNotExist
}

func (n network) Veth(_ context.Context, path string, c netnslink.VethConfig, pair netnslink.Pair) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	ns, err := n.at(path)
	if err == nil {
		err = n.failConnect[filepath.Base(path)]
	}
	if err != nil {
		return err
	}
	if l := ns.links[pair.Inside]; l != nil && l.veth == c {
		return nil
	} else if l != nil {
		return fmt.Errorf("the namespace already has a different link named %s: %w", pair.Inside, fs.ErrExist)
	}
	for _, other := range n.names {
		for _, l := range other.links {
			switch {
			case l.veth.Address.Addr() == c.Address.Addr() && l.veth.Bridge == c.Bridge:
				return fmt.Errorf("the address %s is in use: %w", c.Address.Addr(), fs.ErrExist)
			case other == ns && c.Gateway.IsValid() && l.veth.Gateway.BitLen() == c.Gateway.BitLen():
				return fmt.Errorf("add the default route: %w", fs.ErrExist)
			}
		}
	}
	ns.links[pair.Inside] = &link{address: c.Address, veth: c}
	return nil
}

func (n network) Stats(_ context.Context, path string) (map[string]netnslink.Counters, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	ns, err := n.at(path)
	if err != nil {
		return nil, err
	}
	all := map[string]netnslink.Counters{}
	for name, l := range ns.links {
		all[name] = l.counters
	}
	return all, nil
}
