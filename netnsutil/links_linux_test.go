package netnsutil_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
)

// hostLink makes a link on the host side for others to stack on.
func hostLink(t *testing.T) netlink.Link {
	link := veth(linkName(), linkName())
	must.NoError(t, netlink.LinkAdd(link))
	t.Cleanup(func() { must.NoError(t, netlink.LinkDel(link)) })
	return link
}

// A host can have each of these only once.
var exclusiveLinks = map[string]func(parent netlink.LinkAttrs) netlink.Link{
	"veth": func(parent netlink.LinkAttrs) netlink.Link { return veth(parent.Name+"h", "eth0") },
	"macvlan": func(parent netlink.LinkAttrs) netlink.Link {
		return &netlink.Macvlan{LinkAttrs: on(parent), Mode: netlink.MACVLAN_MODE_PASSTHRU}
	},
	"vlan": func(parent netlink.LinkAttrs) netlink.Link {
		return &netlink.Vlan{LinkAttrs: on(parent), VlanId: 100}
	},
}

func on(parent netlink.LinkAttrs) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.ParentIndex = "eth0", parent.Index
	return attrs
}

// A task ends while its driver is down. Its namespace keeps a link that the next
// task needs, until the restarted driver reconciles.
func TestLeakedLinkIsFreeAtOnce(t *testing.T) {
	t.Parallel()
	for kind, link := range exclusiveLinks {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			k := newKernel(t)
			parent := *hostLink(t).Attrs()
			leaked := create(t, k.Store("driver"), "leaked")
			err := addLink(leaked, link(parent))
			if errors.Is(err, unix.EOPNOTSUPP) && !testenv.InGuest() {
				t.Skipf("the kernel has no %s", kind)
			}
			must.NoError(t, err)
			hold(t, leaked)

			s := k.Store("driver")
			second, third := create(t, s, "second"), create(t, s, "third")
			must.Error(t, addLink(second, link(parent)))
			must.Eq(t, list("leaked"), reconcile(t, s, list("second", "third")).Removed)
			must.NoError(t, addLink(second, link(parent)))

			task := resident(t, second)
			must.NoError(t, s.Delete(t.Context(), "second"))
			must.NoError(t, addLink(third, link(parent)))
			must.True(t, alive(task))
			must.NoError(t, s.Delete(t.Context(), "third"))
			k.mustBeEmpty()
		})
	}
}

func TestDeleteTakesStackedLinks(t *testing.T) {
	t.Parallel()
	s := newKernel(t).Store("driver")
	path := hold(t, create(t, s, "a"))
	bare := linksIn(t, path)
	must.NoError(t, netnsutil.Do(path, func() error {
		pair := veth("one", "two")
		if err := netlink.LinkAdd(pair); err != nil {
			return err
		}
		return netlink.LinkAdd(&netlink.Macvlan{LinkAttrs: on(*pair.Attrs())})
	}))
	must.Len(t, len(bare)+3, linksIn(t, path))
	must.NoError(t, s.Delete(t.Context(), "a"))
	must.Eq(t, bare, linksIn(t, path))
}

// Names can make one link's description larger than any usual netlink packet.
func TestDeleteFindsLinksWithManyNames(t *testing.T) {
	t.Parallel()
	s := newKernel(t).Store("driver")
	path := hold(t, create(t, s, "a"))
	count := 496 // as many as the kernel takes
	if testenv.InGuest() {
		count = 40
	}
	must.NoError(t, netnsutil.Do(path, func() error {
		loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}} // which is listed first
		errs := []error{netlink.LinkAdd(veth("one", "two"))}
		for i := range count {
			errs = append(errs, netlink.LinkAddAltName(loopback, fmt.Sprintf("%0127d", i)))
		}
		return errors.Join(errs...)
	}))
	must.NoError(t, s.Delete(t.Context(), "a"))
	must.NoError(t, netnsutil.Do(path, func() error { return netlink.LinkAdd(veth("one", "two")) }))
}

func TestCallersNamespaceKeepsItsLinks(t *testing.T) {
	t.Parallel()
	k := newKernel(t)
	s := k.Store("driver", adoptOld)
	link := hostLink(t).Attrs().Name
	k.alias("old", "/proc/self/ns/net")
	must.Eq(t, report{InUse: list("old")}, reconcile(t, s, nil, netnsutil.KillInUse()))
	must.NoError(t, s.Delete(t.Context(), "old"))
	must.True(t, hasLink(link))

	create(t, s, "rebound")
	k.Remove("rebound")
	k.alias("rebound", "/proc/self/ns/net")
	must.ErrorIs(t, s.Delete(t.Context(), "rebound"), netnsutil.ErrNotOwned)
	must.True(t, hasLink(link))

	path := create(t, s, "home")
	link = plug(t, hold(t, path))
	must.NoError(t, netnsutil.Do(path, func() error { return s.Delete(t.Context(), "home") }))
	must.True(t, hasLink(link))
	must.Eq(t, list("rebound"), k.Names())
}

func TestHostsNamespaceKeepsItsLinks(t *testing.T) {
	testenv.Guest(t)
	k := newKernel(t)
	const host = "/proc/1/ns/net"
	link := plug(t, host)
	k.alias("old", host)
	s := k.Store("driver", adoptOld)
	must.Eq(t, report{InUse: list("old")}, reconcile(t, s, nil, netnsutil.KillInUse()))
	must.NoError(t, s.Delete(t.Context(), "old"))
	k.mustBeEmpty()
	must.NoError(t, netlink.LinkDel(veth(link, "")))
}

func TestAdoptedAliasKeepsItsLinks(t *testing.T) {
	t.Parallel()
	k, engine := newKernel(t), newKernel(t)
	s := k.Store("driver", adoptOld)
	hook := netnsutil.WithTearDown(func(context.Context, string, string) error { return os.ErrClosed })

	// The container has no process yet, but a name elsewhere.
	engine.Add("old")
	link := plug(t, engine.path("old"))
	k.alias("old", engine.path("old"))
	must.Eq(t, report{Removed: list("old")}, reconcile(t, s, nil, hook))
	must.True(t, hasLink(link))

	// It has a process, and no other name. Being on record changes nothing.
	k.alias("old", engine.path("old"))
	container := resident(t, engine.path("old"))
	engine.Remove("old")
	_, created, err := s.Ensure(t.Context(), "old")
	must.NoError(t, err)
	must.False(t, created)
	must.Eq(t, report{InUse: list("old")}, reconcile(t, s, nil, hook, netnsutil.KillInUse()))
	must.NoError(t, s.Delete(t.Context(), "old"))
	must.True(t, hasLink(link))
	must.True(t, alive(container))
	k.mustBeEmpty()
}

// teql0 belongs to a driver that cannot delete it, so the kernel treats it as a card.
func TestPhysicalLinkIsHandedBack(t *testing.T) {
	testenv.Guest(t)
	const card, host, here = "teql0", "/proc/1/ns/net", "/proc/self/ns/net"
	move := func(name, from, to string) {
		t.Helper()
		ns, err := netnsutil.Open(to)
		must.NoError(t, err)
		defer ns.Close()
		must.NoError(t, netnsutil.Do(from, func() error { return netlink.LinkSetNsFd(veth(name, ""), int(ns.Fd())) }))
	}
	s := newKernel(t).Store("driver")
	path := hold(t, create(t, s, "a"))
	move(card, host, path)
	must.NoError(t, s.Delete(t.Context(), "a"))
	link, err := netlink.LinkByName(card)
	must.NoError(t, err)

	// Its name is taken while it is away.
	move(card, here, hold(t, create(t, s, "b")))
	usurper := veth(card, linkName())
	must.NoError(t, netlink.LinkAdd(usurper))
	must.Eq(t, list("b"), reconcile(t, s, nil).Removed)
	must.NoError(t, netlink.LinkDel(usurper))
	link, err = netlink.LinkByName(fmt.Sprintf("dev%d", link.Attrs().Index))
	must.NoError(t, err)

	must.NoError(t, netlink.LinkSetName(link, card))

	// Its alternative name is taken.
	other := hostLink(t).Attrs().Name
	path = hold(t, create(t, s, "c"))
	move(card, here, path)
	must.NoError(t, netnsutil.Do(path, func() error { return netlink.LinkAddAltName(veth(card, ""), other) }))
	must.NoError(t, s.Delete(t.Context(), "c"))
	link, err = netlink.LinkByName(card)
	must.NoError(t, err)
	must.SliceEmpty(t, link.Attrs().AltNames)
	move(card, here, host)
}
