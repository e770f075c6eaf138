package netnstest

import (
	"context"
	"encoding/json"
	"maps"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/corral/corral/netnsutil/internal/nsys"
)

// A lease is an address that a fake CNI plugin has given out.
type lease struct {
	name    string // of the namespace
	address netip.Addr
}

// Leases returns the sorted names of the namespaces for which CNI's ADD has run and its
// DEL has not, once for each address. They need not exist any more: then a lease has leaked.
func (h *Host) Leases() (names []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range h.leases {
		names = append(names, l.name)
	}
	slices.Sort(names)
	return names
}

// FailRelease makes CNI's DEL fail with err for the leases of the namespace called name,
// until it is called with nil.
func (h *Host) FailRelease(name string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failRelease[name] = err
}

func (n network) Identify(path string) (nsys.Identity, error) {
	id, _, _ := n.Inspect(path, "") // zero if there is no namespace
	return id, nil
}

func (n network) Inspect(path, link string) (id nsys.Identity, hasLink bool, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	ns, err := n.at(path)
	if err != nil {
		return id, false, err
	}
	return nsys.Identity{Boot: session{}.Boot(), Inode: ns.inode}, link == "lo" || ns.links[link] != nil, nil
}

func (network) FindPlugin(name string, _ []string) (string, error) { return name, nil }

func (n network) RunPlugin(_ context.Context, _ string, stdin []byte, env []string, started func()) ([]byte, error) {
	started()
	var conf types.PluginConf
	if err := json.Unmarshal(stdin, &conf); err != nil {
		return nil, err
	}
	vars := map[string]string{}
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		vars[name] = value
	}
	id, path, linkName := vars["CNI_CONTAINERID"], vars["CNI_NETNS"], vars["CNI_IFNAME"]
	n.mu.Lock()
	defer n.mu.Unlock()
	ns, err := n.at(path)
	if vars["CNI_COMMAND"] == "DEL" {
		if err := n.failRelease[n.leases[id].name]; err != nil {
			return nil, err
		}
		if delete(n.leases, id); ns != nil {
			delete(ns.links, linkName)
		}
		return nil, nil
	}
	if err == nil {
		err = n.failConnect[filepath.Base(path)]
	}
	switch {
	case err != nil || vars["CNI_COMMAND"] == "CHECK":
		return nil, err
	case conf.RawPrevResult != nil:
		return json.Marshal(conf.RawPrevResult)
	}
	const bits = 16
	address := n.freeAddress()
	n.leases[id] = lease{filepath.Base(path), address}
	ns.links[linkName] = &link{address: netip.PrefixFrom(address, bits)}
	result, err := (&current.Result{
		CNIVersion: current.ImplementedSpecVersion,
		Interfaces: []*current.Interface{{Name: linkName, Sandbox: path}},
		IPs:        []*current.IPConfig{{Interface: new(0), Address: net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(bits, 32)}}},
		DNS:        conf.DNS,
	}).GetAsVersion(conf.CNIVersion)
	if err != nil {
		return nil, err
	}
	return json.Marshal(result)
}

// freeAddress needs n.mu.
func (n network) freeAddress() netip.Addr {
	leases := slices.Collect(maps.Values(n.leases))
	address := netip.MustParseAddr("198.18.0.2")
	for slices.ContainsFunc(leases, func(l lease) bool { return l.address == address }) {
		address = address.Next()
	}
	return address
}
