package main

import (
	"context"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	cni "github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/netnsutil"
)

const threadNS = "/proc/thread-self/ns/net"

func inode(path string) uint64 {
	var st unix.Stat_t
	check(unix.Stat(path, &st))
	return st.Ino
}

// enterNamespace starts every contender from a path.
func enterNamespace(w *worker) {
	path := must(must(netnsutil.NewStore("bench")).Create(w.ctx, w.name()))
	outside := inode(threadNS)
	visitor := func(name string, visit func(f func())) contender {
		return contender{name, func(l *lap) {
			var inside uint64
			visit(func() { inside = inode(threadNS) })
			expect(inside == inode(path) && inode(threadNS) == outside, "%s was in the wrong namespace", name)
			l.timeEach(20, func() { visit(func() {}) })
		}}
	}
	var r []result
	var done sync.WaitGroup
	// The main goroutine may be tied to the main thread, where a driver's are not.
	done.Go(func() {
		r = schedule{rounds: 101}.race(
			visitor("", func(f func()) { check(netnsutil.Do(path, func() error { f(); return nil })) }),
			visitor("", func(f func()) {
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				home, target := must(unix.Open(threadNS, unix.O_RDONLY, 0)), must(unix.Open(path, unix.O_RDONLY, 0))
				check(unix.Setns(target, unix.CLONE_NEWNET))
				f()
				check(unix.Setns(home, unix.CLONE_NEWNET))
				unix.Close(home)
				unix.Close(target)
			}),
			visitor("CNI `ns`", func(f func()) { check(cni.WithNetNSPath(path, func(cni.NetNS) error { f(); return nil })) }),
			visitor("vishvananda/netns, thread discarded", func(f func()) {
				done := make(chan struct{})
				go discardThread(func() {
					defer close(done)
					target := must(netns.GetFromPath(path))
					check(netns.Set(target))
					target.Close()
					f()
				})
				<-done
			}),
			visitor("vishvananda/netns on the caller's thread", func(f func()) {
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				home, target := must(netns.Get()), must(netns.GetFromPath(path))
				check(netns.Set(target))
				f()
				check(netns.Set(home))
				home.Close()
				target.Close()
			}))
	})
	done.Wait()
	// The target is for peers that keep the function off the caller's thread, as Do does.
	emit(compare("Enter and leave a namespace", r[0], r[1], r[2:4]...))
	note("a peer that isolates nothing: %v", r[4])
}

// discardThread calls f and leaves its thread locked, so that the thread ends with
// the goroutine. The main thread cannot end, so it is held while f finds another.
func discardThread(f func()) {
	runtime.LockOSThread()
	if unix.Gettid() != unix.Getpid() {
		f()
		return
	}
	placed := make(chan struct{})
	go discardThread(func() { close(placed); f() })
	<-placed
	runtime.UnlockOSThread()
}

// A leak is a namespace that has the peer of a veth.
type leak struct{ name, path string }

func (w *worker) leak(store *netnsutil.Store, n int) (leaks []leak) {
	for i := range n {
		name := "veth" + strconv.Itoa(i)
		path := must(store.Create(w.ctx, name))
		f := must(netnsutil.Open(path))
		check(netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name}, PeerName: "eth0", PeerNamespace: netlink.NsFd(f.Fd())}))
		f.Close()
		leaks = append(leaks, leak{name, path})
	}
	return leaks
}

func veths() (links []netlink.Link) {
	for _, link := range must(netlink.LinkList()) {
		if link.Type() == "veth" {
			links = append(links, link)
		}
	}
	return links
}

func (l leak) delete() {
	check(netlink.LinkDel(must(netlink.LinkByName(l.name))))
	check(netns.DeleteNamed(l.name))
}

func reconcileNamespaces(w *worker) {
	store := must(netnsutil.NewStore("bench"))
	ours := func(leaks []leak) {
		report := must(store.Reconcile(w.ctx, func(context.Context) ([]string, error) { return nil, nil }, netnsutil.WithGrace(0)))
		expect(len(report.Removed) == len(leaks), "removed %d of %d", len(report.Removed), len(leaks))
	}
	sweeper := func(name string, n int, sweep func([]leak)) contender {
		return contender{name, func(l *lap) {
			leaks := w.leak(store, n)
			expect(len(veths()) == n, "the links were not made")
			time.Sleep(100 * time.Millisecond)
			l.time(func() { sweep(leaks) })
			expect(len(veths()) == 0 && len(must(os.ReadDir("/run/netns"))) == 0, "%s left links or names", name)
			for _, leak := range leaks {
				check(store.Delete(w.ctx, leak.name)) // the record
			}
		}}
	}
	r := schedule{rounds: 3, cold: true}.race(
		sweeper("", 200, ours),
		sweeper("", 200, func(leaks []leak) {
			var done sync.WaitGroup
			for _, l := range leaks {
				done.Go(l.delete)
			}
			done.Wait()
		}),
		sweeper("vishvananda, one by one", 200, func(leaks []leak) {
			for _, l := range leaks {
				l.delete()
			}
		}))
	few := schedule{rounds: 3, cold: true}.race(sweeper("", sizes[0], ours))
	many := schedule{rounds: 3, cold: true}.race(sweeper("", sizes[1], ours))
	emit(compare("Reconcile 200 leaked namespaces", r[0], r[1], r[2]))
	note("1,000 namespaces: %s", growth(few[0].median, many[0].median))
}
