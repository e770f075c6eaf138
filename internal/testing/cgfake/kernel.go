// Package cgfake is a model of the kernel's cgroup file systems, in memory. It
// keeps the rules that a driver can run into, and the conformance tests of
// cgroupslib hold it to what real kernels do.
package cgfake

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// mountBase cannot exist, so code that opens a fake group's Dir by itself fails.
const mountBase = "/dev/null/cgroup"

// Config describes a fake machine.
type Config struct {
	V2          bool
	Controllers cgfs.Controller
	CPUs, Nodes string
	// Unprivileged makes every change fail as it does for a plain user.
	Unprivileged bool
}

// Kernel is a fake machine. One mutex guards all of it, and the exported methods
// take it.
type Kernel struct {
	Config
	mu     sync.Mutex
	bootID string
	// deliveries are calls of onSignal, to be made once mu is released.
	deliveries []func()
	roots      map[string]*cgroup // by mount point
	lastIno    uint64
	tasks      map[int]*task
	lastPID    int
	faults     []*Fault
	writes     []Write
	onOOM      map[*func()]struct{}
	closed     bool
	waiters    sync.WaitGroup
}

type cgroup struct {
	k        *Kernel
	root     *cgroup
	parent   *cgroup
	children map[string]*cgroup
	name     string
	info     cgfs.Info
	removed  bool
	// serves is what the hierarchy has, and enabled what a v2 cgroup passes on.
	serves, enabled cgfs.Controller
	values, attrs   map[string]string
	lockedBy        *dir
	watches         map[*watch]struct{}

	usage Usage
	peak  uint64
	// events are memory events by name, in this cgroup alone and in its subtree.
	events, subtreeEvents map[string]uint64
}

// New makes a machine on which the caller is in the root cgroup.
func New(c Config) (*Kernel, *cgfs.Host, error) {
	for _, list := range []string{c.CPUs, c.Nodes} {
		if set, err := parseList(list); err != nil || len(set) == 0 {
			return nil, nil, errs.Invalidf("%q is not a list such as 0-3,8 with IDs up to %d", list, maxCPU)
		}
	}
	k := &Kernel{Config: c, bootID: newBootID(), roots: map[string]*cgroup{}, tasks: map[int]*task{}, lastPID: firstMadeUpPID, onOOM: map[*func()]struct{}{}}
	mounts := map[string]cgfs.Controller{mountBase: c.Controllers | cgfs.Builtin}
	if !c.V2 {
		clear(mounts)
		for one := range c.Controllers.Each() {
			mounts[path.Join(mountBase, one.V1Name())] = one
		}
	}
	caller := &task{pid: os.Getpid(), in: map[*cgroup]*cgroup{}}
	k.tasks[caller.pid] = caller
	var hierarchies []cgfs.Hierarchy
	for _, mount := range slices.Sorted(maps.Keys(mounts)) {
		root := k.newCgroup(nil, "")
		root.root, root.serves, root.info.ID.Dev = root, mounts[mount], uint64(len(k.roots)+1)
		root.reset()
		k.roots[mount], caller.in[root] = root, root
		hierarchies = append(hierarchies, cgfs.Hierarchy{FS: k, V2: c.V2, Mount: mount, Root: "/", RootID: root.info.ID, Controllers: root.serves})
	}
	missing := map[cgfs.Controller]string{}
	for one := range cgfs.All.Each() {
		missing[one] = "the fake host was made without it"
	}
	return k, cgfs.NewHost(hierarchies, cgfs.All, missing), nil
}

func (k *Kernel) newCgroup(parent *cgroup, name string) *cgroup {
	k.lastIno++
	c := &cgroup{
		k: k, parent: parent, name: name, info: cgfs.Info{ID: cgfs.ID{Ino: k.lastIno}, Changed: time.Now()},
		children: map[string]*cgroup{}, values: map[string]string{}, attrs: map[string]string{}, watches: map[*watch]struct{}{},
		events: map[string]uint64{}, subtreeEvents: map[string]uint64{},
	}
	if parent != nil {
		c.root, c.serves, c.info.ID.Dev = parent.root, parent.serves, parent.info.ID.Dev
		parent.children[name] = c
		if swappiness, ok := parent.values["memory.swappiness"]; ok {
			c.values["memory.swappiness"] = swappiness
		}
	}
	return c
}

func (k *Kernel) lock() (unlock func()) {
	k.mu.Lock()
	return k.unlock
}

func (k *Kernel) unlock() {
	deliveries := k.deliveries
	k.deliveries = nil
	k.mu.Unlock()
	for _, deliver := range deliveries {
		deliver()
	}
}

func (c *cgroup) path() string {
	if c.parent == nil {
		return "/"
	}
	return path.Join(c.parent.path(), c.name)
}

// lineage yields c and then its ancestors.
func (c *cgroup) lineage(yield func(*cgroup) bool) {
	for c != nil && yield(c) {
		c = c.parent
	}
}

// subtree returns c and then its descendants.
func (c *cgroup) subtree() []*cgroup {
	all := []*cgroup{c}
	for _, child := range c.children {
		all = append(all, child.subtree()...)
	}
	return all
}

func (c *cgroup) within(top *cgroup) bool {
	return c != nil && (c == top || c.parent.within(top))
}

// offered returns the controllers whose files c has.
func (c *cgroup) offered() cgfs.Controller {
	if c.k.V2 && c.parent != nil {
		return c.parent.enabled | cgfs.Builtin
	}
	return c.serves
}

func (k *Kernel) find(p string) (*cgroup, error) {
	for mount, c := range k.roots {
		rest, ok := strings.CutPrefix(p+"/", mount+"/")
		if !ok {
			continue
		}
		for name := range strings.FieldsFuncSeq(rest, func(r rune) bool { return r == '/' }) {
			if c = c.children[name]; c == nil {
				return nil, syscall.ENOENT
			}
		}
		return c, nil
	}
	return nil, syscall.ENOENT
}

// resolve finds the cgroup of a node, which may be of another host.
func (k *Kernel) resolve(n cgfs.Node) (*cgroup, error) {
	if n.Hierarchy.FS != cgfs.FS(k) {
		return nil, errs.Invalidf("the group is not on this fake host")
	}
	c, err := k.find(n.Dir())
	if err != nil || c.info.ID != n.ID {
		return nil, cgfs.ErrGone
	}
	return c, nil
}

// OpenDir implements cgfs.FS.
func (k *Kernel) OpenDir(p string) (cgfs.Dir, error) {
	defer k.lock()()
	c, err := k.find(p)
	if err != nil {
		return nil, err
	}
	return &dir{c}, nil
}

// Self implements cgfs.FS.
func (k *Kernel) Self() (v1 map[string]string, v2 string, err error) {
	defer k.lock()()
	v1 = map[string]string{}
	for root, c := range k.tasks[os.Getpid()].in {
		v1[root.serves.V1Name()], v2 = c.path(), c.path()
	}
	return v1, v2, nil
}

// ProcessOf implements cgfs.FS. Nothing here is threaded.
func (*Kernel) ProcessOf(tid int) (int, error) { return tid, nil }

// HasSwap implements cgfs.FS.
func (*Kernel) HasSwap() (bool, error) { return false, nil }

// OnOOMKill implements cgfs.FS.
func (k *Kernel) OnOOMKill(wake func()) (stop func()) {
	defer k.lock()()
	k.onOOM[&wake] = struct{}{}
	return func() {
		defer k.lock()()
		delete(k.onOOM, &wake)
	}
}

// Fault is an errno that an operation on a name gives. The empty name is any.
type Fault struct {
	Op, Name string
	Errno    syscall.Errno
}

// The operations of a Fault.
const (
	OpRead  = "read"
	OpWrite = "write"
	OpMkdir = "mkdir"
	OpRmdir = "rmdir"
)

// Inject adds a fault, until restore is called.
func (k *Kernel) Inject(f Fault) (restore func()) {
	defer k.lock()()
	k.faults = append(k.faults, &f)
	return func() {
		defer k.lock()()
		k.faults = slices.DeleteFunc(k.faults, func(other *Fault) bool { return other == &f })
	}
}

func (k *Kernel) refusal(op, name string) error {
	for _, f := range k.faults {
		if f.Op == op && (f.Name == "" || f.Name == name) {
			return f.Errno
		}
	}
	if k.Unprivileged && op != OpRead {
		return syscall.EACCES
	}
	return nil
}

// Write is a write to a control file that succeeded.
type Write struct{ Cgroup, File, Value string }

// Writes returns all writes so far, oldest first.
func (k *Kernel) Writes() []Write {
	defer k.lock()()
	return slices.Clone(k.writes)
}
