package netnslink_test

import (
	"context"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/netnsutil/internal/nettest"
	"github.com/corral/corral/netnsutil/netnslink"
)

// Veth writes no file, so there is no disk to fill.
func TestShortages(t *testing.T) {
	nettest.NeedKernel(t)
	round := func(t *testing.T, under shortage.Under) {
		path := newHost(t).create()
		host, inside := nettest.Network(t, here), nettest.Network(t, path)
		if under(func(ctx context.Context) error { _, err := netnslink.Veth(ctx, path, v6); return err }) != nil {
			must.Eq(t, host, nettest.Network(t, here))
			must.Eq(t, inside, nettest.Network(t, path))
			connect(t, path, v6)
		}
		talk(t, here, path, v6.Address.Addr())
		var traffic netnslink.Traffic
		err := under(func(ctx context.Context) (err error) { traffic, err = netnslink.Stats(ctx, path); return err })
		must.Eq(t, err == nil, traffic.Total.RxBytes > 0)
	}
	nettest.SweepDescriptors(t, 4, round)
	shortage.Pids(t, round)
}
