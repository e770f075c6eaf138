package cgrouptest

import (
	"syscall"
	"testing"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/cgfake"
)

// Fake is a made-up machine. It must come from [New]. Its methods fail the test on
// misuse, and so must be called from the test's goroutine.
type Fake struct {
	t      testing.TB
	kernel *cgfake.Kernel
	host   *cgfs.Host
}

// An Option changes the machine that [New] makes.
type Option func(*config)

type config struct {
	cgfake.Config
	without []string
}

// Without leaves the named controllers out.
func Without(controllers ...string) Option {
	return func(c *config) { c.without = append(c.without, controllers...) }
}

// WithCPUs sets the machine's CPUs and memory nodes, as lists such as "0-3,8".
func WithCPUs(cpus, nodes string) Option {
	return func(c *config) { c.CPUs, c.Nodes = cpus, nodes }
}

// Unprivileged makes the caller a plain user with nothing delegated.
func Unprivileged() Option {
	return func(c *config) { c.Unprivileged = true }
}

// New makes a fake host of mode cgroupslib.V1 or cgroupslib.V2. By default it has
// every controller, CPUs 0-7 on node 0, huge pages of 2 MiB and no swap, and the
// caller is root, in the root cgroup. When the test ends, real processes that are
// still in its groups are killed.
func New(t testing.TB, mode cgroupslib.Mode, opts ...Option) *Fake {
	t.Helper()
	if mode != cgroupslib.V1 && mode != cgroupslib.V2 {
		t.Fatalf("cgrouptest: mode is %q: want %q or %q", mode, cgroupslib.V1, cgroupslib.V2)
	}
	c := config{Config: cgfake.Config{V2: mode == cgroupslib.V2, CPUs: "0-7", Nodes: "0"}}
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	for _, name := range c.without {
		if one := cgfs.ParseControllers(name); one == 0 || c.V2 && one&cgfs.Builtin != 0 {
			t.Fatalf("cgrouptest: %s has no controller %q to leave out", mode, name)
		}
	}
	c.Controllers = cgfs.All &^ cgfs.ParseControllers(c.without...)

	f := &Fake{t: t}
	var err error
	f.kernel, f.host, err = cgfake.New(c.Config)
	f.check("make a fake host", err)
	t.Cleanup(f.host.Register())
	t.Cleanup(f.kernel.Close)
	return f
}

func (f *Fake) check(op string, err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatalf("cgrouptest: %s: %v", op, err)
	}
}

// Host returns the host, to use in place of what cgroupslib.Detect returns.
func (f *Fake) Host() *cgroupslib.Host { return (*cgroupslib.Host)(f.host) }

// Read returns one of a group's control files, such as "memory.max", without the
// final newline. To check limits whatever the version, use the group's Limits method.
func (f *Fake) Read(g *cgroupslib.Group, file string) string {
	f.t.Helper()
	cg := (*cgfs.Group)(g)
	_, err := cg.Primary()
	for _, n := range cg.Nodes() {
		var text string
		err = n.Do(func(h *cgfs.Handle) (err error) {
			text, err = h.Read(file)
			return err
		})
		if err == nil {
			return text
		}
	}
	f.check("read "+file, err)
	return ""
}

// Write is a write to a control file that succeeded.
type Write struct {
	// Cgroup is the path from the root.
	Cgroup, File, Value string
}

// Writes returns all writes so far, oldest first.
func (f *Fake) Writes() []Write {
	var writes []Write
	for _, w := range f.kernel.Writes() {
		writes = append(writes, Write(w))
	}
	return writes
}

// Usage is what a group uses by itself. Its ancestors count it too.
type Usage struct {
	// User and System are CPU time so far.
	User, System time.Duration
	// Anon, File and Swap are bytes. Only File can be reclaimed, and the others
	// drop to zero when the group's last process ends.
	Anon, File, Swap uint64
}

// SetUsage sets what a group uses. Passing a high mark warns its watchers, but
// passing a limit kills nothing: use [Fake.OOMKill] for that.
func (f *Fake) SetUsage(g *cgroupslib.Group, u Usage) {
	f.t.Helper()
	f.check("set usage", f.kernel.SetUsage((*cgfs.Group)(g), cgfake.Usage(u)))
}

// AddProcess puts a made-up process in a group and returns its PID, which no real
// process can have. It stays until it is killed or sent SIGTERM through the group.
func (f *Fake) AddProcess(g *cgroupslib.Group) int {
	f.t.Helper()
	member, err := f.kernel.Join((*cgfs.Group)(g), 0, nil)
	f.check("add a process", err)
	return member.PID()
}

// Reboot kills every process in the fake's groups, and removes all its cgroups but the
// root. Groups from before give cgroupslib.ErrGone, even if their names are used again.
// The Host goes on working: claim the parent anew, as a driver does when it starts.
func (f *Fake) Reboot() { f.kernel.Reboot() }

// OOMKill acts as if the group had hit its memory limit: it counts a kill, then
// sends SIGKILL to the group's oldest process, if it has any, or to all of them if
// OOMGroup is set.
func (f *Fake) OOMKill(g *cgroupslib.Group) {
	f.t.Helper()
	f.OOMKillFor(g, g)
}

// OOMKillFor is OOMKill for the limit of an ancestor or, if that is nil, for the
// whole machine.
func (f *Fake) OOMKillFor(g, ancestor *cgroupslib.Group) {
	f.t.Helper()
	f.check("OOM kill", f.kernel.OOMKill((*cgfs.Group)(g), (*cgfs.Group)(ancestor)))
}

// Op is an operation that [Fake.Fail] can make fail.
type Op string

// The operations. The first two are on a control file, and the others on a cgroup.
const (
	OpRead  Op = "read"
	OpWrite Op = "write"
	OpMkdir Op = "mkdir"
	OpRmdir Op = "rmdir"
)

// Fail makes an operation give errno until restore is called: for every control file
// or cgroup of that name, or for all if the name is "".
func (f *Fake) Fail(op Op, name string, errno syscall.Errno) (restore func()) {
	f.t.Helper()
	if errno == 0 || op != OpRead && op != OpWrite && op != OpMkdir && op != OpRmdir {
		f.t.Fatalf("cgrouptest: cannot make %q fail with errno %d", op, errno)
	}
	return f.kernel.Inject(cgfake.Fault{Op: string(op), Name: name, Errno: errno})
}
