package netnslink_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/internal/nettest"
	"github.com/corral/corral/netnsutil/netnslink"
)

const here = nettest.Here

var (
	v4 = config("10.88.0.2/24", "10.88.0.1")
	v6 = config("fd00:88::2/64", "fd00:88::1")
)

// A host is a Store whose last pass must leave the network as it was.
type host struct {
	*netnsutil.Store
	t *testing.T
}

func newHost(t *testing.T) host {
	store, err := netnsutil.NewStore("driver", netnsutil.WithDir(nettest.NamesDir(t)))
	must.NoError(t, err)
	ctx, before := testenv.Context(t), nettest.Network(t, here)
	t.Cleanup(func() {
		_, err := store.Reconcile(ctx, nettest.Nothing, netnsutil.WithGrace(0))
		must.NoError(t, err)
		must.Eq(t, before, nettest.Network(t, here))
	})
	return host{store, t}
}

func (h host) create() string {
	path, err := h.Create(h.t.Context(), testenv.Name())
	must.NoError(h.t, err)
	return path
}

func connect(t *testing.T, path string, c netnslink.VethConfig) netnslink.Pair {
	t.Helper()
	pair, err := netnslink.Veth(testenv.Context(t), path, c)
	must.NoError(t, err)
	return pair
}

// neighbour is c with the next address.
func neighbour(c netnslink.VethConfig) netnslink.VethConfig {
	c.Address = netip.PrefixFrom(c.Address.Addr().Next(), c.Address.Bits())
	return c
}

func talk(t *testing.T, from, to string, a netip.Addr) {
	t.Helper()
	address := netip.AddrPortFrom(a, 8080).String()
	nettest.Talk(t, from, address, to, address, 1)
}

func addBridge(t *testing.T, addresses ...string) netlink.Link {
	nettest.NeedKernel(t)
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0", Flags: net.FlagUp, MTU: 4000}}
	must.NoError(t, netlink.LinkAdd(bridge))
	t.Cleanup(func() { must.NoError(t, netlink.LinkDel(bridge)) })
	must.NoError(t, netlink.LinkSetMTU(bridge, 9000)) // by hand, so that it outlasts the last port
	for _, address := range addresses {
		addr, err := netlink.ParseAddr(address)
		must.NoError(t, err)
		must.NoError(t, netlink.AddrAdd(bridge, addr))
	}
	return bridge
}

func TestVethConnectsBothWays(t *testing.T) {
	for _, c := range []netnslink.VethConfig{
		v4, v6, config("10.88.0.0/31", "10.88.0.1"), config("10.88.0.2/32", "169.254.1.1"), config("fd00:88::2/128", "fd00:99::1"),
	} {
		t.Run(c.Address.Addr().String(), func(t *testing.T) {
			path := newHost(t).create()
			pair := connect(t, path, c)
			talk(t, here, path, c.Address.Addr())
			talk(t, path, here, c.Gateway)
			must.SliceContains(t, nettest.Network(t, here), "link "+pair.Host+" mtu 1500")
			must.SliceContainsSubset(t, nettest.Network(t, path), []string{"link eth0 mtu 1500", "address " + c.Address.String()})
		})
	}
}

// A datagram is sent once. With a single try at finding its neighbour, it is lost if
// anything on its way is not ready.
func TestFirstPacketArrives(t *testing.T) {
	nettest.NeedKernel(t)
	nettest.SetSysctl(t, "ipv4/ip_forward", "1")
	nettest.SetSysctl(t, "ipv6/conf/all/forwarding", "1")
	for _, c := range []netnslink.VethConfig{v4, v6, config("fd00:88::2/64", "fe80::1")} {
		for range testenv.Rounds(2, 100) {
			h := newHost(t)
			from, to := h.create(), h.create()
			listeners := map[string]net.PacketConn{}
			for _, path := range []string{from, to} {
				must.NoError(t, netnsutil.Do(path, func() (err error) {
					listeners[path], err = net.ListenPacket("udp", ":53")
					return err
				}))
			}
			pairs := map[string]netnslink.Pair{from: connect(t, from, c), to: connect(t, to, neighbour(c))}
			for path, pair := range pairs {
				solicitOnce(t, here, pair.Host)
				solicitOnce(t, path, pair.Inside)
			}
			_, err := listeners[from].WriteTo([]byte("x"), &net.UDPAddr{IP: neighbour(c).Address.Addr().AsSlice(), Port: 53})
			must.NoError(t, err)
			must.NoError(t, listeners[to].SetDeadline(time.Now().Add(30*time.Second)))
			_, _, err = listeners[to].ReadFrom(make([]byte, 1))
			must.NoError(t, err)
			for path, listener := range listeners {
				listener.Close()
				must.NoError(t, h.Delete(t.Context(), filepath.Base(path)))
			}
		}
	}
}

func solicitOnce(t *testing.T, path, link string) {
	must.NoError(t, netnsutil.Do(path, func() error {
		return errors.Join(
			os.WriteFile("/proc/sys/net/ipv4/neigh/"+link+"/mcast_solicit", []byte("1"), 0),
			os.WriteFile("/proc/sys/net/ipv6/neigh/"+link+"/mcast_solicit", []byte("1"), 0))
	}))
}

func TestGatewayOutlastsOneOfItsNamespaces(t *testing.T) {
	h := newHost(t)
	for _, c := range []netnslink.VethConfig{v4, v6} {
		first, second := h.create(), h.create()
		connect(t, first, c)
		connect(t, second, neighbour(c))
		must.NoError(t, h.Delete(t.Context(), filepath.Base(first)))
		talk(t, second, here, c.Gateway)
		connect(t, h.create(), c) // the address is free at once
	}
}

func TestBothFamilies(t *testing.T) {
	path, second := newHost(t).create(), v6
	second.Name, second.MTU = "eth1", 1400
	connect(t, path, v4)
	must.Eq(t, "eth1", connect(t, path, second).Inside)
	talk(t, here, path, v4.Address.Addr())
	talk(t, here, path, v6.Address.Addr())
	must.SliceContains(t, nettest.Network(t, path), "link eth1 mtu 1400")
}

func TestBridge(t *testing.T) {
	for _, c := range []netnslink.VethConfig{v4, v6} {
		t.Run(c.Gateway.String(), func(t *testing.T) {
			addBridge(t, netip.PrefixFrom(c.Gateway, c.Address.Bits()).String())
			h := newHost(t)
			c.Bridge = "br0"
			a, b, other := h.create(), h.create(), neighbour(c)
			other.Gateway = netip.Addr{}
			connect(t, a, c)
			talk(t, a, here, c.Gateway)
			connect(t, b, other)
			talk(t, a, b, other.Address.Addr())
			must.SliceContains(t, nettest.Network(t, a), "link eth0 mtu 9000")
			_, err := netnslink.Veth(t.Context(), h.create(), c)
			must.ErrorIs(t, err, fs.ErrExist)
		})
	}
}

func TestRefusalChangesNothing(t *testing.T) {
	bridge := addBridge(t, "10.77.0.1/24")
	must.NoError(t, netlink.RouteAdd(&netlink.Route{LinkIndex: bridge.Attrs().Index, Dst: netlink.NewIPNet(net.IPv4(10, 66, 0, 2))}))
	h := newHost(t)
	connected, empty, noIPv6 := h.create(), h.create(), h.create()
	connect(t, connected, v4)
	must.NoError(t, netnsutil.Do(noIPv6, func() error {
		return os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0)
	}))
	with := func(name, bridge string) netnslink.VethConfig {
		c := neighbour(v4)
		c.Name, c.Bridge = name, bridge
		return c
	}
	everything := func() [][]string {
		return [][]string{nettest.Network(t, here), nettest.Network(t, connected), nettest.Network(t, empty), nettest.Network(t, noIPv6)}
	}
	before := everything()
	refused := func(path string, c netnslink.VethConfig, want error, says string) {
		t.Helper()
		_, err := netnslink.Veth(t.Context(), path, c)
		must.ErrorIs(t, err, want)
		must.ErrorContains(t, err, says)
		must.Eq(t, before, everything())
	}
	refused(empty, v4, fs.ErrExist, "10.88.0.2 is in use")
	refused(empty, config("10.77.0.1/24", "10.77.0.9"), fs.ErrExist, "the host has the address")
	refused(empty, config("10.66.0.2/24", "10.66.0.1"), fs.ErrExist, "the host's route")
	refused(empty, with("lo", ""), fs.ErrExist, "different link named lo")
	refused(connected, neighbour(v4), fs.ErrExist, "different link named eth0")
	refused(connected, config("10.88.0.2/24", "10.88.0.9"), fs.ErrExist, "different link named eth0")
	second := config("10.55.0.2/24", "10.55.0.1")
	second.Name = "eth1"
	refused(connected, second, fs.ErrExist, "default route")
	refused(empty, with("", "absent"), fs.ErrNotExist, "bridge absent")
	refused(empty, with("", "lo"), fs.ErrInvalid, "not a bridge")
	refused(noIPv6, v6, errors.ErrUnsupported, "disable_ipv6")
	refused(here, neighbour(v4), fs.ErrInvalid, "own namespace")
	refused("/dev/null", v4, netnsutil.ErrNotNamespace, "/dev/null")
	refused(empty+"-absent", v4, fs.ErrNotExist, "-absent")

	must.NoError(t, netlink.LinkSetDown(bridge))
	_, err := netnslink.Veth(t.Context(), empty, with("", "br0"))
	must.ErrorIs(t, err, unix.ENETDOWN)
	must.NoError(t, netlink.LinkSetUp(bridge))
	must.NoError(t, netlink.RouteAdd(&netlink.Route{LinkIndex: bridge.Attrs().Index, Dst: netlink.NewIPNet(net.IPv4(10, 66, 0, 2))}))
}

func TestRepeatKeepsThePair(t *testing.T) {
	path := newHost(t).create()
	indexes := make([]int, 4)
	var wg sync.WaitGroup
	for i := range indexes {
		wg.Go(func() {
			if pair, err := netnslink.Veth(t.Context(), path, v4); err != nil {
				t.Error(err)
			} else if link, err := netlink.LinkByName(pair.Host); err == nil {
				indexes[i] = link.Attrs().Index
			}
		})
	}
	wg.Wait()
	for _, index := range indexes {
		must.Positive(t, index)
		must.Eq(t, indexes[0], index)
	}
	talk(t, here, path, v4.Address.Addr())
}

func init() {
	testenv.Program("connect", func() {
		fmt.Println("ready")
		start := time.Now()
		if _, err := netnslink.Veth(context.Background(), os.Args[1], v6); err != nil {
			panic(err)
		}
		fmt.Println(time.Since(start))
	})
}

func TestVethAfterACrash(t *testing.T) {
	h := newHost(t)
	random := rand.New(rand.NewPCG(1, 2))
	var takes time.Duration
	var want []string
	for round := range testenv.Rounds(10, 200) {
		path := h.create()
		argv := testenv.Command("connect", path)
		cmd := exec.Command(argv[0], argv[1:]...)
		stdout, err := cmd.StdoutPipe()
		must.NoError(t, err)
		must.NoError(t, cmd.Start())
		lines := bufio.NewScanner(stdout)
		must.True(t, lines.Scan())
		if round == 0 { // it runs to its end, to show how long that takes
			must.True(t, lines.Scan())
			takes, err = time.ParseDuration(lines.Text())
			must.NoError(t, err)
			want = nettest.Network(t, path)
		}
		time.Sleep(time.Duration(random.Int64N(int64(takes))))
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if round%3 != 0 { // otherwise the delete meets what the crash left
			connect(t, path, v6)
			must.Eq(t, want, nettest.Network(t, path))
			talk(t, here, path, v6.Address.Addr())
		}
		must.NoError(t, h.Delete(t.Context(), filepath.Base(path)))
	}
}

func TestIncompletePairIsReplaced(t *testing.T) {
	path := newHost(t).create()
	link, err := netlink.LinkByName(connect(t, path, v4).Host)
	must.NoError(t, err)
	must.NoError(t, errors.Join(netlink.LinkSetAlias(link, ""), netlink.LinkSetDown(link)))
	connect(t, path, v4)
	talk(t, here, path, v4.Address.Addr())
}

func TestStats(t *testing.T) {
	path, second := newHost(t).create(), v6
	second.Name = "eth1"
	traffic, err := netnslink.Stats(t.Context(), path)
	must.NoError(t, err)
	must.Eq(t, netnslink.Counters{}, traffic.Total)
	connect(t, path, v4)
	connect(t, path, second)

	const size = 200_000
	nettest.Talk(t, here, "10.88.0.2:80", path, ":80", size)
	nettest.Talk(t, path, "[fd00:88::1]:80", here, "[fd00:88::1]:80", 3*size)
	nettest.Talk(t, path, "127.0.0.1:81", path, ":81", 9*size)
	traffic, err = netnslink.Stats(t.Context(), path)
	must.NoError(t, err)
	in, out := traffic.Links["eth0"], traffic.Links["eth1"]
	must.Between(t, size, in.RxBytes, 3*size)
	must.Between(t, 3*size, out.TxBytes, 9*size)
	must.Between(t, 1, in.TxPackets, in.TxBytes/40)
	must.Eq(t, in.RxBytes+out.RxBytes, traffic.Total.RxBytes)
	must.Eq(t, in.TxPackets+out.TxPackets, traffic.Total.TxPackets)
}
