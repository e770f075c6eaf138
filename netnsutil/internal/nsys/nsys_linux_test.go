package nsys

import (
	"context"
	"fmt"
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
	links, err := ns.Links(t.Context())
	must.NoError(t, err)
	for _, link := range links {
		if link.Type() == kind {
			names = append(names, link.Attrs().Name)
		}
	}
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
	must.NoError(t, freeLinks(t.Context(), ns.fd, home.fd, isVeth))
	must.SliceEmpty(t, linksOf(t, ns, "veth"))
	must.SliceEmpty(t, linksOf(t, ns, "bridge"))
	must.Len(t, 3, linksOf(t, home, "bridge"))
	back := linksOf(t, home, "veth")
	must.Len(t, 6, back)
	must.SliceContainsSubset(t, back, []string{"free", "dev50"})
}

func isVeth(link netlink.Link) bool { return link.Type() == "veth" }

func TestHandedBackLinkLosesAlternativeNamesThatAreTaken(t *testing.T) {
	s := begin(t)
	home, ns := newNamespace(t, s), newNamespace(t, s)
	addBridge(t, home, "taken", 7)
	addVeth(t, ns, "card", 40)
	must.NoError(t, inside(home.fd, func() error { return netlink.LinkAddAltName(linkAt(7), "taken-as-an-alternative") }))
	for _, name := range []string{"taken", "taken-as-an-alternative", "free"} {
		must.NoError(t, inside(ns.fd, func() error { return netlink.LinkAddAltName(linkAt(40), name) }))
	}
	must.NoError(t, freeLinks(t.Context(), ns.fd, home.fd, isVeth))
	conn, err := home.Netlink()
	must.NoError(t, err)
	defer conn.Close()
	card, err := conn.LinkByName("card")
	must.NoError(t, err)
	must.Eq(t, []string{"free"}, card.Attrs().AltNames)
}

func TestLinkTooLargeToReadIsFreed(t *testing.T) {
	if testenv.InGuest() {
		t.Skip("the limit is package netlink's, and so many names take long here")
	}
	s := begin(t)
	home, ns := newNamespace(t, s), newNamespace(t, s)
	addBridge(t, ns, "large", 7)
	addVeth(t, ns, "card", 40)
	must.NoError(t, inside(ns.fd, func() (err error) {
		for i := 0; i < 496 && err == nil; i++ {
			err = netlink.LinkAddAltName(linkAt(7), fmt.Sprintf("%0127d", i))
		}
		return err
	}))
	must.SliceContains(t, linksOf(t, ns, "device"), "")
	must.NoError(t, freeLinks(t.Context(), ns.fd, home.fd, isVeth))
	must.SliceNotContains(t, linksOf(t, ns, "device"), "")
	must.SliceContains(t, linksOf(t, home, "veth"), "card")
}

func TestInterruptedDumpIsRepeated(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	calls := 0
	all, err := Dump(ctx, func() ([]int, error) {
		if calls++; calls < 3 {
			return []int{1}, netlink.ErrDumpInterrupted
		}
		return []int{1, 2}, nil
	})
	must.NoError(t, err)
	must.Eq(t, []int{1, 2}, all)
	_, err = Dump(ctx, func() ([]int, error) { cancel(); return nil, netlink.ErrDumpInterrupted })
	must.ErrorIs(t, err, context.Canceled)
}

// Sixty links take several packets, and the kernel flags a dump during which they change.
func TestLinksAreAllListedWhileOthersChange(t *testing.T) {
	ns := newNamespace(t, begin(t))
	for i := range 30 {
		addVeth(t, ns, "v"+strconv.Itoa(i), 0)
	}
	conn, err := ns.Netlink()
	must.NoError(t, err)
	defer conn.Close()
	done := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 20 && err == nil; i++ {
			err = conn.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "b" + strconv.Itoa(i)}})
		}
		done <- err
	}()
	for changing := true; changing; changing = len(done) == 0 {
		must.Len(t, 60, linksOf(t, ns, "veth"))
	}
	must.NoError(t, <-done)
}

func TestVisitRestoresItsThread(t *testing.T) {
	ns := newNamespace(t, begin(t))
	var thread string
	must.NoError(t, inside(ns.fd, func() error { thread = "/proc/self/task/" + strconv.Itoa(unix.Gettid()); return nil }))
	for _, read := range []func(int, string) (string, error){threadName, namespaceOf} {
		want, err := read(unix.AT_FDCWD, "/proc/self")
		must.NoError(t, err)
		got, err := read(unix.AT_FDCWD, thread)
		must.NoError(t, err)
		must.Eq(t, want, got)
	}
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
	host := &Handle{fd: s.home}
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
	file, err := s.Lock("a", true)
	must.NoError(t, err)
	_, err = s.Lock("a", true)
	must.ErrorIs(t, err, ErrBusy)
	must.NoError(t, file.Write([]byte("a long record")))
	must.NoError(t, file.Write([]byte("short")))
	file.Unlock()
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

func TestVisitorIsNoOccupant(t *testing.T) {
	ns := newNamespace(t, begin(t))
	var occupied bool
	look := func() (err error) { occupied, err = ns.Occupied(); return err }
	must.NoError(t, Do(fdPath(ns.FD()), func() { must.NoError(t, look()) }))
	must.True(t, occupied)
	must.NoError(t, inside(ns.fd, look))
	must.False(t, occupied)
}
