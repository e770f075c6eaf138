package netnslink_test

import (
	"context"
	"io/fs"
	"net/netip"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/netnsutil/internal/nettest"
	"github.com/corral/corral/netnsutil/netnslink"
)

func TestMain(m *testing.M) { nettest.Main(m) }

func config(address, gateway string) (c netnslink.VethConfig) {
	c.Address, _ = netip.ParsePrefix(address) // "" gives the zero value
	c.Gateway, _ = netip.ParseAddr(gateway)
	return c
}

func TestBadInput(t *testing.T) {
	huge, good := strings.Repeat("n", 1<<20), config("10.0.0.2/24", "10.0.0.1")
	with := func(change func(*netnslink.VethConfig)) netnslink.VethConfig { c := good; change(&c); return c }
	for _, bad := range []struct {
		netnslink.VethConfig
		says string
	}{
		{config("", "10.0.0.1"), "no Address"},
		{config("10.0.0.2/24", ""), "no Gateway"},
		{config("10.0.0.0/24", "10.0.0.1"), "subnet's own"},
		{config("10.0.0.255/24", "10.0.0.1"), "broadcast"},
		{config("127.0.0.2/8", "10.0.0.1"), "127.0.0.2/8"},
		{config("::ffff:10.0.0.2/120", "fd00::1"), "not one that a link can have"},
		{config("10.0.0.2/24", "224.0.0.1"), "224.0.0.1"},
		{config("10.0.0.2/24", "0.0.0.0"), "0.0.0.0"},
		{config("fd00::2/64", "fe80::1%"+huge), "fe80::1%n"},
		{config("10.0.0.2/24", "fd00::1"), "both be IPv4"},
		{config("10.0.0.2/24", "10.0.0.2"), "are both"},
		{with(func(c *netnslink.VethConfig) { c.MTU = -1 }), "MTU"},
		{with(func(c *netnslink.VethConfig) { *c = config("fd00::2/64", "fd00::1"); c.MTU = 1000 }), "1280"},
		{with(func(c *netnslink.VethConfig) { c.Name = "eth%d" }), "Name"},
		{with(func(c *netnslink.VethConfig) { c.Name = huge }), "Name"},
		{with(func(c *netnslink.VethConfig) { c.Bridge = huge }), "Bridge"},
	} {
		_, err := netnslink.Veth(t.Context(), huge, bad.VethConfig)
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.ErrorContains(t, err, bad.says)
		must.Less(t, 600, len(err.Error()))
	}

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for want, ctx := range map[error]context.Context{fs.ErrInvalid: nil, context.Canceled: ended} {
		_, err := netnslink.Veth(ctx, "path", good)
		must.ErrorIs(t, err, want)
		_, err = netnslink.Stats(ctx, "path")
		must.ErrorIs(t, err, want)
	}
}
