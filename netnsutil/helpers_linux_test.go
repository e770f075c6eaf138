package netnsutil_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/osthread"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/internal/nettest"
)

func init() {
	// visitor stays where it is, with one thread in the namespace at its argument.
	testenv.Program("visitor", func() {
		check(netnsutil.Do(os.Args[1], func() error {
			fmt.Println("inside")
			_, err := io.Copy(io.Discard, os.Stdin)
			return err
		}))
	})
	// main-visitor sends its main thread instead, as a plain call of setns may.
	if strings.HasSuffix(strings.Join(os.Args[:min(2, len(os.Args))], " "), "main-visitor") {
		runtime.LockOSThread() // only during init is this sure to be the main thread
	}
	testenv.Program("main-visitor", func() {
		ns, err := netnsutil.Open(os.Args[1])
		check(err)
		check(unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET))
		if unix.Gettid() == unix.Getpid() {
			fmt.Println("inside")
			_, _ = io.Copy(io.Discard, os.Stdin)
		}
	})
}

// check ends a program on an error.
func check(err error) {
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// kernel is the real thing, with a directory of one test's own.
type kernel struct {
	t     testing.TB
	dir   string
	procs map[string]*exec.Cmd
}

func newKernel(t testing.TB) *kernel {
	return &kernel{t: t, dir: nettest.NamesDir(t), procs: map[string]*exec.Cmd{}}
}

func (k *kernel) path(name string) string   { return filepath.Join(k.dir, name) }
func (k *kernel) record(name string) string { return filepath.Join(k.dir+".owners", name) }

func (k *kernel) Store(owner string, opts ...netnsutil.Option) *netnsutil.Store {
	s, err := netnsutil.NewStore(owner, append(opts, netnsutil.WithDir(k.dir))...)
	must.NoError(k.t, err)
	return s
}

func (k *kernel) Names() []string   { return listDir(k.t, k.dir) }
func (k *kernel) records() []string { return listDir(k.t, k.dir+".owners") }

func (k *kernel) mustBeEmpty() {
	k.t.Helper()
	must.SliceEmpty(k.t, k.Names())
	must.SliceEmpty(k.t, k.records())
}

// Add makes a namespace as another tool would.
func (k *kernel) Add(name string) {
	var err error
	k.touch(name)
	osthread.Run(func() {
		home, _ := unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		defer unix.Close(home)
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			err = unix.Mount("/proc/thread-self/ns/net", k.path(name), "", unix.MS_BIND, "")
			_ = unix.Setns(home, unix.CLONE_NEWNET)
		}
	})
	must.NoError(k.t, err)
}

func (k *kernel) touch(name string) {
	must.NoError(k.t, os.MkdirAll(k.dir, 0o755))
	must.NoError(k.t, os.WriteFile(k.path(name), nil, 0))
}

func (k *kernel) alias(name, target string) {
	k.touch(name)
	must.NoError(k.t, unix.Mount(target, k.path(name), "", unix.MS_BIND, ""))
}

func (k *kernel) Remove(name string) {
	must.NoError(k.t, unix.Unmount(k.path(name), unix.MNT_DETACH))
	must.NoError(k.t, os.Remove(k.path(name)))
}

func (k *kernel) SetInUse(name string, inUse bool) {
	if cmd := k.procs[name]; cmd != nil {
		stop(cmd)
	}
	if inUse {
		k.procs[name] = resident(k.t, k.path(name))
	}
}

// resident starts a process that lives in the namespace at path.
func resident(t testing.TB, path string) *exec.Cmd {
	cmd := exec.Command("sh", "-c", "read line")
	_, err := cmd.StdinPipe()
	must.NoError(t, err)
	must.NoError(t, netnsutil.Do(path, cmd.Start))
	t.Cleanup(func() { stop(cmd) })
	return cmd
}

func command(name string, args ...string) *exec.Cmd {
	argv := testenv.Command(name, args...)
	return exec.Command(argv[0], argv[1:]...)
}

// startProgram returns when the program has printed its first line.
func startProgram(t testing.TB, firstLine, name string, args ...string) *exec.Cmd {
	cmd := command(name, args...)
	_, err := cmd.StdinPipe()
	must.NoError(t, err)
	out, err := cmd.StdoutPipe()
	must.NoError(t, err)
	must.NoError(t, cmd.Start())
	t.Cleanup(func() { stop(cmd) })
	line, _ := bufio.NewReader(out).ReadString('\n')
	must.Eq(t, firstLine+"\n", line)
	return cmd
}

func stop(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

// alive reports whether cmd runs and has not been sent SIGKILL.
func alive(cmd *exec.Cmd) bool {
	_ = cmd.Process.Signal(unix.SIGTERM)
	_ = cmd.Wait()
	return cmd.ProcessState.String() == "signal: terminated"
}

func listDir(t testing.TB, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	if !os.IsNotExist(err) {
		must.NoError(t, err)
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func inode(t testing.TB, path string) uint64 {
	var st unix.Stat_t
	must.NoError(t, unix.Stat(path, &st))
	return st.Ino
}

// noThreadAstray fails if a thread is outside the process's namespace. Tests
// that call it do not run in parallel.
func noThreadAstray(t *testing.T) {
	t.Helper()
	home := fmt.Sprintf("net:[%d]", inode(t, "/proc/self/ns/net"))
	for _, tid := range listDir(t, "/proc/self/task") {
		if link, err := os.Readlink("/proc/self/task/" + tid + "/ns/net"); err == nil {
			must.Eq(t, home, link)
		}
	}
}

// addLink makes a link on the host side and puts it into the namespace at path.
func addLink(path string, link netlink.Link) error {
	ns, err := netnsutil.Open(path)
	if err != nil {
		return err
	}
	defer ns.Close()
	if veth, ok := link.(*netlink.Veth); ok {
		veth.PeerNamespace = netlink.NsFd(ns.Fd())
	} else {
		link.Attrs().Namespace = netlink.NsFd(ns.Fd())
	}
	return netlink.LinkAdd(link)
}

func veth(name, peer string) *netlink.Veth {
	link := netlink.NewVeth(netlink.NewLinkAttrs())
	link.Name, link.PeerName = name, peer
	return link
}

// plug gives the namespace a veth, and returns the name of the host's end.
func plug(t testing.TB, path string) string {
	name := linkName()
	must.NoError(t, addLink(path, veth(name, "eth0")))
	return name
}

func linkName() string {
	name := testenv.Name()
	return "v" + name[len(name)-9:]
}

func hasLink(name string) bool {
	_, err := netlink.LinkByName(name)
	return err == nil
}

func linksIn(t testing.TB, path string) (names []string) {
	must.NoError(t, netnsutil.Do(path, func() error {
		links, err := netlink.LinkList()
		for _, link := range links {
			names = append(names, link.Attrs().Name)
		}
		return err
	}))
	slices.Sort(names)
	return names
}

// hold keeps the namespace alive, so that only an explicit delete frees its
// links, and returns a path to it that outlasts its name.
func hold(t testing.TB, path string) string {
	file, err := netnsutil.Open(path)
	must.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	return fmt.Sprintf("/proc/self/fd/%d", file.Fd())
}

func realMachine(t *testing.T) machine { return newKernel(t) }
