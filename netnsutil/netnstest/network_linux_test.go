package netnstest_test

import (
	"io/fs"
	"net/netip"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnscni"
	"github.com/corral/corral/netnsutil/netnslink"
	"github.com/corral/corral/netnsutil/netnstest"
)

var veth = netnslink.VethConfig{Address: netip.MustParsePrefix("10.88.0.2/24"), Gateway: netip.MustParseAddr("10.88.0.1")}

func create(t *testing.T, s *netnsutil.Store, name string) string {
	path, err := s.Create(t.Context(), name)
	must.NoError(t, err)
	return path
}

func TestVethHasTheSameRulesOnBoth(t *testing.T) {
	rules := func(t *testing.T, s *netnsutil.Store) {
		connect := func(path string, c netnslink.VethConfig) error {
			_, err := netnslink.Veth(t.Context(), path, c)
			return err
		}
		a, b := create(t, s, "a"), create(t, s, "b")
		must.NoError(t, connect(a, veth))
		must.NoError(t, connect(a, veth))
		must.ErrorIs(t, connect(b, veth), fs.ErrExist)
		other := netnslink.VethConfig{Address: netip.MustParsePrefix("10.99.0.2/24"), Gateway: netip.MustParseAddr("10.99.0.1")}
		must.ErrorIs(t, connect(a, other), fs.ErrExist)
		other.Name = "eth1"
		must.ErrorIs(t, connect(a, other), fs.ErrExist) // the default route
		traffic, err := netnslink.Stats(t.Context(), a)
		must.NoError(t, err)
		must.MapContainsKey(t, traffic.Links, "eth0")

		must.NoError(t, s.Delete(t.Context(), "a"))
		must.ErrorIs(t, connect(a, veth), fs.ErrNotExist)
		must.NoError(t, connect(b, veth))
		must.NoError(t, s.Delete(t.Context(), "b"))
	}
	t.Run("fake", func(t *testing.T) { rules(t, netnstest.New(t).Store("driver")) })
	t.Run("kernel", func(t *testing.T) {
		netnstest.Sandbox(t, func() {
			s, err := netnsutil.NewStore("driver")
			must.NoError(t, err)
			rules(t, s)
		})
	})
}

func TestFakeLinks(t *testing.T) {
	t.Parallel()
	host := netnstest.New(t)
	path := create(t, host.Store("driver"), "a")
	host.FailConnect("a", syscall.ENOMEM)
	_, err := netnslink.Veth(t.Context(), path, veth)
	must.ErrorIs(t, err, syscall.ENOMEM)
	must.SliceEmpty(t, host.Addresses("a"))

	host.FailConnect("a", nil)
	_, err = netnslink.Veth(t.Context(), path, veth)
	must.NoError(t, err)
	must.SliceEqOp(t, []netip.Prefix{veth.Address}, host.Addresses("a"))
	host.SetCounters("a", "eth0", netnslink.Counters{RxBytes: 7})
	traffic, err := netnslink.Stats(t.Context(), path)
	must.NoError(t, err)
	must.Eq(t, netnslink.Counters{RxBytes: 7}, traffic.Total)
}

func TestFakePlugins(t *testing.T) {
	t.Parallel()
	host, ctx := netnstest.New(t), t.Context()
	cni, err := netnscni.New(t.TempDir() + "/cni")
	must.NoError(t, err)
	s := host.Store("driver", netnsutil.WithStoreTearDown(cni.Delete))
	c := netnscni.Config{List: []byte(`{"cniVersion": "1.0.0", "name": "tasks", "plugins": [
		{"type": "bridge", "dns": {"nameservers": ["192.0.2.53"]}}, {"type": "portmap"}]}`)}
	paths := map[string]string{}
	for _, name := range []string{"a", "b"} {
		paths[name] = create(t, s, name)
		result, err := cni.Add(ctx, paths[name], c)
		must.NoError(t, err)
		must.SliceEqOp(t, host.Addresses(name), result.Addresses)
		must.Eq(t, []string{"192.0.2.53"}, result.DNS.Nameservers)
		must.NoError(t, cni.Check(ctx, paths[name]))
	}
	must.NotEqOp(t, host.Addresses("a")[0], host.Addresses("b")[0])

	host.FailConnect("c", syscall.ENOMEM)
	_, err = cni.Add(ctx, create(t, s, "c"), c)
	must.ErrorIs(t, err, syscall.ENOMEM)
	host.FailRelease("a", syscall.EIO)
	must.ErrorIs(t, s.Delete(ctx, "a"), syscall.EIO)
	must.Eq(t, []string{"a", "b"}, host.Leases())
	host.FailRelease("a", nil)
	must.NoError(t, s.Delete(ctx, "a"))

	host.Reboot()
	must.SliceEmpty(t, host.Names())
	must.Eq(t, []string{"b"}, host.Leases())
	released, err := cni.Reconcile(ctx)
	must.NoError(t, err)
	must.Eq(t, []string{paths["b"]}, released)
	must.SliceEmpty(t, host.Leases())
}
