package nsys

import (
	"context"
	"os"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func begin(t *testing.T) *session {
	dir := t.TempDir()
	s, err := Begin(dir+"/names", dir+"/records")
	if os.IsPermission(err) {
		t.Skip("needs CAP_SYS_ADMIN and CAP_NET_ADMIN")
	}
	must.NoError(t, err)
	t.Cleanup(s.Close)
	return s.(*session)
}

func newNamespace(t *testing.T, s *session) *namespace {
	ns, err := s.New()
	must.NoError(t, err)
	t.Cleanup(ns.Close)
	return ns.(*namespace)
}

func addBridge(t *testing.T, ns *namespace, name string, index int) {
	must.NoError(t, inside(ns.fd, func() error {
		return netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: name, Index: index}})
	}))
}

func addVeth(t *testing.T, ns *namespace, name string, index int) {
	must.NoError(t, inside(ns.fd, func() error {
		return netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name, Index: index}, PeerName: name + "p"})
	}))
}

func linksOf(t *testing.T, ns *namespace, kind string) (names []string) {
	must.NoError(t, inside(ns.fd, func() error {
		links, err := listLinks(t.Context())
		for _, l := range links {
			if l.kind == kind {
				names = append(names, l.name)
			}
		}
		return err
	}))
	return names
}

// Veths stand in for cards, which a test cannot make.
func TestPhysicalLinksAreHandedBack(t *testing.T) {
	s := begin(t)
	home, ns := newNamespace(t, s), newNamespace(t, s)
	addBridge(t, ns, "virtual", 0)
	addVeth(t, ns, "free", 40)
	addVeth(t, ns, "clash", 50)
	addVeth(t, ns, "twice", 60)
	for _, name := range []string{"clash", "twice", "dev60"} {
		addBridge(t, home, name, 0)
	}
	must.NoError(t, inside(ns.fd, func() error {
		return freeLinks(t.Context(), home.fd, func(l link) bool { return l.kind == "veth" })
	}))
	must.SliceEmpty(t, linksOf(t, ns, "veth"))
	must.SliceEmpty(t, linksOf(t, ns, "bridge"))
	must.Len(t, 3, linksOf(t, home, "bridge"))
	back := linksOf(t, home, "veth")
	must.Len(t, 6, back)
	must.SliceContainsSubset(t, back, []string{"free", "dev50"})
}

func TestFreeLinksStopsWithItsContext(t *testing.T) {
	ns := newNamespace(t, begin(t))
	addBridge(t, ns, "stays", 0)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	must.ErrorIs(t, ns.FreeLinks(ctx), context.Canceled)
	must.Eq(t, []string{"stays"}, linksOf(t, ns, "bridge"))
}

func TestInitialNamespaceIsRecognisedFromInside(t *testing.T) {
	testenv.Guest(t)
	s := begin(t)
	host := &namespace{session: s, fd: s.home}
	must.NoError(t, host.ensureProbed())
	must.True(t, host.initial)
	must.False(t, newNamespace(t, s).initial)
}

// Without cookies, identity rests on the inode's time staying as it was.
func TestIdentityWithoutACookie(t *testing.T) {
	ns := newNamespace(t, begin(t))
	ns.cookie = 0
	id, err := ns.ID()
	must.NoError(t, err)
	must.NonZero(t, id.Ctime)
	testenv.Eventually(t, "the clock moves on", func() bool {
		var now unix.Timespec
		return unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) == nil && now.Nano() > id.Ctime
	})
	var st unix.Stat_t
	must.NoError(t, inside(ns.fd, func() error { return unix.Stat(threadNS, &st) }))
	must.Eq(t, id, ID{Inode: st.Ino, Ctime: st.Ctim.Nano()})
}

func TestRecordShrinksCleanly(t *testing.T) {
	s := &session{recordDir: t.TempDir() + "/records"}
	slot, err := s.Lock("a", true)
	must.NoError(t, err)
	_, err = s.Lock("a", true)
	must.ErrorIs(t, err, ErrBusy)
	must.NoError(t, slot.Write([]byte("a long record")))
	must.NoError(t, slot.Write([]byte("short")))
	slot.Unlock()
	data, err := s.Peek("a")
	must.NoError(t, err)
	must.Eq(t, "short", string(data))
}

// The first listing has a parent that is gone by its turn, and not yet its child.
func TestScanFindsTheChildOfAnEndedProcess(t *testing.T) {
	const gone = "2147483647"
	child, listings := os.Getpid(), 0
	all, err := scan(func() ([]string, error) {
		if listings++; listings == 1 {
			return []string{gone}, nil
		}
		return []string{gone, strconv.Itoa(child)}, nil
	})
	must.NoError(t, err)
	link, err := os.Readlink(processNS)
	must.NoError(t, err)
	must.Eq(t, []int{child}, all[link])
	must.Eq(t, 2, listings)
}

func TestProbeIsNoOccupant(t *testing.T) {
	ns := newNamespace(t, begin(t))
	var occupied bool
	look := func() (err error) { occupied, err = ns.Occupied(); return err }
	must.NoError(t, inside(ns.fd, look))
	must.True(t, occupied)
	must.NoError(t, visit(ns.enterAsProbe, look))
	must.False(t, occupied)
}
