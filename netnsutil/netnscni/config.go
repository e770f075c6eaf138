package netnscni

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/utils"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/corral/corral/internal/errs"
)

const (
	maxJSON = 1 << 20  // of a configuration list, of capability arguments, and of a plugin's output
	maxArgs = 64 << 10 // they are passed in one environment variable
)

// Config says how to attach a namespace to a network.
type Config struct {
	// List is a configuration list, as in a .conflist file, or one plugin's
	// configuration, as in a .conf file. It is at most 1 MiB.
	List []byte
	// Interface names the link inside. The default is "eth0". A namespace can have
	// several attachments, each with an Interface of its own.
	Interface string
	// Ports are forwarded from the host. The list needs a plugin with the capability
	// portMappings, such as portmap.
	Ports []Port
	// Capabilities has the arguments for other capabilities, such as "ips" or
	// "bandwidth", at most 1 MiB as JSON. Each needs a plugin that declares it.
	Capabilities map[string]any
	// Args become CNI_ARGS, at most 64 KiB. Unless they say otherwise they get
	// IgnoreUnknown=1, without which plugins refuse each other's arguments.
	Args map[string]string
}

// A Port of the host leads to one inside.
type Port struct {
	Host, Inside uint16
	// Protocol is "tcp", "udp" or "sctp", in either case. The default is "tcp".
	Protocol string
	// HostIP, if set, is the only address of the host on which the port is forwarded.
	HostIP netip.Addr
}

// A request is a checked Config, in the form that libcni takes and a record keeps.
type request struct {
	List         json.RawMessage            `json:"list"`
	Interface    string                     `json:"interface"`
	Capabilities map[string]json.RawMessage `json:"capabilities,omitempty"`
	Args         [][2]string                `json:"args,omitempty"`
}

func (c Config) request() (r request, list *libcni.NetworkConfigList, err error) {
	if list, err = parseList(c.List); err != nil {
		return r, nil, errs.Invalidf("List: %.300v", err)
	}
	r.List, r.Interface = list.Bytes, cmp.Or(c.Interface, "eth0")
	if err := utils.ValidateInterfaceName(r.Interface); err != nil || strings.ContainsAny(r.Interface, "%\x00") {
		return r, nil, errs.Invalidf("Interface %.40q: want 1 to 15 bytes without space, slash, colon or percent sign", r.Interface)
	}
	if r.Args, err = c.args(); err != nil {
		return r, nil, err
	}
	r.Capabilities, err = c.capabilities(list)
	return r, list, err
}

func parseList(data []byte) (*libcni.NetworkConfigList, error) {
	if len(data) == 0 || len(data) > maxJSON {
		return nil, errs.Invalidf("%d bytes: want 1 to %d", len(data), maxJSON)
	}
	list, err := libcni.NetworkConfFromBytes(data)
	if err == nil && len(list.Plugins) == 0 { // one plugin's configuration
		data, err = json.Marshal(map[string]any{"name": list.Name, "cniVersion": list.CNIVersion, "plugins": []json.RawMessage{data}})
		if err == nil {
			list, err = libcni.NetworkConfFromBytes(data)
		}
	}
	if err != nil {
		return nil, err
	}
	// The name becomes part of file names, ours and the plugins'.
	if utils.ValidateNetworkName(list.Name) != nil || len(list.Name) > 128 {
		return nil, errs.Invalidf("name %.40q: want 1 to 128 letters, digits, _, . and -, with a letter or digit first", list.Name)
	}
	if list.CNIVersion != "" && !slices.Contains(version.All.SupportedVersions(), list.CNIVersion) {
		return nil, errs.Invalidf("cniVersion %.40q: want one of %v", list.CNIVersion, version.All.SupportedVersions())
	}
	return list, nil
}

func (c Config) args() (pairs [][2]string, err error) {
	if _, set := c.Args["IgnoreUnknown"]; !set && len(c.Args) > 0 {
		pairs = append(pairs, [2]string{"IgnoreUnknown", "1"})
	}
	size := 0
	for _, key := range slices.Sorted(maps.Keys(c.Args)) {
		value := c.Args[key]
		if size += len(key) + len(value) + len("=;"); size > maxArgs {
			return nil, errs.Invalidf("Args are over %d bytes", maxArgs)
		}
		if key == "" || strings.ContainsAny(key+value, "=;\x00") {
			return nil, errs.Invalidf("Args[%.40q]: want a key, and no =, ; or NUL in it or its value", key)
		}
		pairs = append(pairs, [2]string{key, value})
	}
	return pairs, nil
}

// capabilities refuses an argument that no plugin takes, which libcni would drop in silence.
func (c Config) capabilities(list *libcni.NetworkConfigList) (map[string]json.RawMessage, error) {
	const ports = "portMappings"
	all := map[string]any{}
	maps.Copy(all, c.Capabilities)
	if len(c.Ports) > 0 {
		if _, twice := all[ports]; twice {
			return nil, errs.Invalidf("give Ports or the capability %s, not both", ports)
		}
		mappings, err := portMappings(c.Ports)
		if err != nil {
			return nil, err
		}
		all[ports] = mappings
	}
	encoded, size := map[string]json.RawMessage{}, 0
	for name, value := range all {
		if !slices.ContainsFunc(list.Plugins, func(p *libcni.PluginConfig) bool { return p.Network.Capabilities[name] }) {
			return nil, errs.Invalidf(`no plugin of network %s has "capabilities": {%.40q: true}`, list.Name, name)
		}
		data, err := json.Marshal(value)
		if err != nil {
			return nil, errs.Invalidf("capability %.40s: %.300v", name, err)
		}
		if size += len(data); size > maxJSON {
			return nil, errs.Invalidf("Ports and Capabilities are over %d bytes as JSON", maxJSON)
		}
		encoded[name] = data
	}
	return encoded, nil
}

type portMapping struct {
	HostPort      uint16     `json:"hostPort"`
	ContainerPort uint16     `json:"containerPort"`
	Protocol      string     `json:"protocol"`
	HostIP        netip.Addr `json:"hostIP,omitzero"`
}

func portMappings(ports []Port) (mappings []portMapping, err error) {
	seen := map[portMapping]bool{}
	for i, p := range ports {
		m := portMapping{HostPort: p.Host, Protocol: cmp.Or(strings.ToLower(p.Protocol), "tcp"), HostIP: p.HostIP.Unmap()}
		switch {
		case p.Host == 0 || p.Inside == 0:
			return nil, errs.Invalidf("Ports[%d]: want Host and Inside from 1 to 65535", i)
		case !slices.Contains([]string{"tcp", "udp", "sctp"}, m.Protocol):
			return nil, errs.Invalidf("Ports[%d]: Protocol %.40q: want tcp, udp or sctp", i, p.Protocol)
		case p.HostIP.Zone() != "":
			return nil, errs.Invalidf("Ports[%d]: HostIP has a zone", i)
		case seen[m]:
			return nil, errs.Invalidf("Ports[%d]: the host's %s port %d is given twice", i, m.Protocol, p.Host)
		}
		seen[m] = true
		m.ContainerPort = p.Inside
		mappings = append(mappings, m)
	}
	return mappings, nil
}
