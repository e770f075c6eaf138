package netnslink_test

import (
	"testing"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netlink"

	"github.com/corral/corral/netnsutil/netnslink"
)

// A later release recognises a running task's pair by its name and alias.
func TestStoredMarks(t *testing.T) {
	addBridge(t)
	h, bridged := newHost(t), config("fd00:88::2/64", "")
	bridged.Bridge, bridged.MTU = "br0", 1400
	for want, c := range map[string]netnslink.VethConfig{
		"crlc4a79dcedddf: corral address=10.88.0.2/24 gateway=10.88.0.1 mtu=0": v4,
		"crlc4bf4ad51194: corral address=fd00:88::2/64 gateway= mtu=1400":      bridged,
	} {
		link, err := netlink.LinkByName(connect(t, h.create(), c).Host)
		must.NoError(t, err)
		must.Eq(t, want, link.Attrs().Name+": "+link.Attrs().Alias)
	}
}
