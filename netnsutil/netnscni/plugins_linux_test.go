package netnscni_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/internal/nettest"
	"github.com/corral/corral/netnsutil/netnscni"
)

// The tests in this file run the real plugins.

const (
	bridge = `"type": "bridge", "isGateway": true`
	ptp    = `"type": "ptp"`
	vlan   = `"type": "vlan", "master": "trunk", "vlanId": 100`
)

// addTrunk makes a link for the vlan plugin, with the gateway on the same VLAN at its other end.
func addTrunk(t *testing.T) {
	nettest.NeedKernel(t)
	trunk := netlink.NewVeth(netlink.LinkAttrs{Name: "trunk", Flags: net.FlagUp})
	trunk.PeerName = "switch"
	must.NoError(t, netlink.LinkAdd(trunk))
	t.Cleanup(func() { must.NoError(t, netlink.LinkDel(trunk)) })
	peer, err := netlink.LinkByName("switch")
	must.NoError(t, err)
	must.NoError(t, netlink.LinkSetUp(peer))
	gateway := &netlink.Vlan{LinkAttrs: netlink.LinkAttrs{Name: "gateway", ParentIndex: peer.Attrs().Index, Flags: net.FlagUp}, VlanId: 100}
	if err = netlink.LinkAdd(gateway); errors.Is(err, unix.EOPNOTSUPP) && !testenv.InGuest() {
		t.Skip("the kernel has no vlan")
	}
	must.NoError(t, err)
	addr, err := netlink.ParseAddr("10.88.0.1/24")
	must.NoError(t, err)
	must.NoError(t, netlink.AddrAdd(gateway, addr))
}

func TestStandardPlugins(t *testing.T) {
	for name, settings := range map[string]string{"bridge": bridge, "ptp": ptp, "vlan": vlan} {
		t.Run(name, func(t *testing.T) {
			if name == "vlan" {
				addTrunk(t)
			}
			r := newRig(t)
			c, path := list(r.standard(settings)), r.create("a")
			c.Args = map[string]string{"IP": "10.88.0.7", "TASK": "for another plugin"}
			result := r.add(path, c)
			must.Eq(t, "[10.88.0.7/24]", fmt.Sprint(result.Addresses))
			must.Eq(t, netnscni.DNS{Nameservers: []string{"10.88.0.53"}, Search: []string{"tasks.test"}}, result.DNS)
			must.Len(t, 1, r.leases())
			nettest.Talk(t, here, "10.88.0.7:80", path, ":80", 1)
			must.NoError(t, r.Check(r.ctx, path))

			must.NoError(t, netnsutil.Do(path, func() error {
				return netlink.LinkSetDown(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "eth0"}})
			}))
			must.Error(t, r.Check(r.ctx, path))
			must.NoError(t, r.store.Delete(r.ctx, "a"))
			r.mustBeEmpty()
			must.ErrorIs(t, r.Check(r.ctx, path), fs.ErrNotExist)
		})
	}
}

func TestPortIsForwarded(t *testing.T) {
	rules := needNAT(t)
	r := newRig(t)
	c, path := list(r.standard(bridge+`, "ipMasq": true`), portmap), r.create("a")
	c.Ports = []netnscni.Port{{Host: 8080, Inside: 80}}
	r.add(path, c)
	nettest.Talk(t, here, "10.88.0.1:8080", path, ":80", 1)
	must.SliceNotEmpty(t, rules())
	r.reconcile()
	must.SliceEmpty(t, rules())
}

func TestLeaseOutlivesARebootButNotReconcile(t *testing.T) {
	r := newRig(t)
	c := list(r.standard(ptp))
	gone, live, reused := r.create("gone"), r.create("live"), r.create("reused")
	for _, path := range []string{gone, live, reused} {
		r.add(path, c)
	}
	r.unmount(gone)
	r.unmount(reused)
	// The namespace that now has the name has an eth0 that is not the plugin's.
	must.NoError(t, netnsutil.Do(r.create("reused"), func() error {
		return netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "eth0"}})
	}))

	// The restarted driver knows neither the list nor where the plugins are.
	cni, _, err := openDriver(r.names, r.dir, netnscni.WithPluginDirs("/nowhere"))
	must.NoError(t, err)
	released, err := cni.Reconcile(r.ctx)
	must.NoError(t, err)
	must.Eq(t, []string{gone, reused}, released)
	must.Len(t, 1, r.leases())
	must.NoError(t, r.Check(r.ctx, live))
	must.SliceContains(t, nettest.Network(t, reused), "link eth0 mtu 1500")
}

// Such a plugin refuses DEL too, which must not keep the namespace for ever.
func TestBadConfigurationIsRolledBack(t *testing.T) {
	r := newRig(t)
	path := r.create("a")
	for says, c := range map[string]netnscni.Config{
		"invalid CIDR address": list(strings.Replace(r.standard(ptp), "10.88.0.0/24", "nonsense", 1)),
		"Link not found":       list(r.leaser(), r.standard(`"type": "vlan", "master": "absent", "mtu": 0`)),
	} {
		err := failure(r.Add(r.ctx, path, c))
		must.ErrorContains(t, err, says)
		r.mustBeEmpty()
		must.SliceNotContains(t, nettest.Network(t, path), "link eth0 mtu 1500")
	}
}

func init() {
	// A driver that connects and removes two tasks. It prints a line before and after.
	testenv.Program("driver", func() {
		ctx := context.Background()
		cni, store, err := openDriver(os.Args[1], os.Args[2])
		check := func(more error) {
			if err := errors.Join(err, more); err != nil {
				fmt.Println(err)
				os.Exit(1)
			}
		}
		fmt.Println("started")
		for i, name := range []string{"a", "b"} {
			path, _, err := store.Ensure(ctx, name)
			check(err)
			check(failure(cni.Add(ctx, path, netnscni.Config{List: []byte(os.Args[3]), Ports: []netnscni.Port{{Host: 8080 + uint16(i), Inside: 80}}})))
		}
		check(store.Delete(ctx, "a"))
		check(failure(store.Reconcile(ctx, nettest.Nothing, netnsutil.WithGrace(0))))
		fmt.Println("done")
	})
}

// startDriver returns when the driver is about to create its first namespace.
func (r *rig) startDriver(c netnscni.Config) (kill func(), output *bufio.Scanner) {
	argv := testenv.Command("driver", r.names, r.dir, string(c.List))
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, err := cmd.StdoutPipe()
	must.NoError(r.t, err)
	must.NoError(r.t, cmd.Start())
	output = bufio.NewScanner(stdout)
	must.True(r.t, output.Scan())
	return func() {
		must.NoError(r.t, unix.Kill(-cmd.Process.Pid, unix.SIGKILL))
		for output.Scan() {
			must.Eq(r.t, "done", output.Text())
		}
		_ = cmd.Wait() // it was killed
	}, output
}

func TestDriverKilledAtRandom(t *testing.T) {
	if testenv.InGuest() {
		t.Skip("the plugins start too many programs for an emulated machine")
	}
	rules := needNAT(t)
	r := newRig(t)
	links := func() int {
		all, err := netlink.LinkList()
		must.NoError(t, err)
		return len(all)
	}
	configs := []netnscni.Config{list(r.standard(bridge+`, "ipMasq": true`), portmap), list(r.standard(ptp+`, "ipMasq": true`), portmap)}
	// With the bridge there, ptp would be in its subnet.
	configs[1].List = []byte(strings.NewReplacer("10.88.", "10.89.", `"tasks"`, `"others"`).Replace(string(configs[1].List)))

	start := time.Now()
	kill, output := r.startDriver(configs[0])
	must.True(t, output.Scan())
	must.Eq(t, "done", output.Text())
	takes, bare := time.Since(start), links()
	kill()

	random, leftLease := rand.New(rand.NewPCG(1, 2)), 0
	rounds := testenv.Rounds(6, 200)
	for round := range rounds {
		c := configs[round%2]
		for range 1 + random.IntN(2) { // the second driver meets what the first left
			kill, _ := r.startDriver(c)
			time.Sleep(time.Duration(random.Int64N(int64(takes))))
			kill()
		}
		leftLease += min(1, len(r.leases()))
		r.reconcile()
		must.SliceEmpty(t, rules(), must.Sprint("round ", round))
		must.Eq(t, bare, links(), must.Sprint("round ", round))
	}
	t.Logf("the crashes of %d of %d rounds left a lease for the passes to release", leftLease, rounds)
}
