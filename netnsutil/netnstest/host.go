package netnstest

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/internal/testing/nsfake"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

// fakeDir is part of every fake path, and so of any error about entering one.
const fakeDir = "fake-netns-cannot-be-entered-use-netnstest.Sandbox"

// A Host is a fake machine with a directory of namespaces. It touches no real
// namespace, mount, link or process. It is safe for concurrent use, and must
// come from [New].
type Host struct {
	t     testing.TB
	dir   string
	start time.Time

	mu         sync.Mutex
	advanced   time.Duration // the sum of all calls of Advance
	lastInode  uint64
	names      map[string]*namespace
	records    map[string][]byte
	locked     map[string]bool
	failCreate map[string]error
	failDelete map[string]error

	failConnect map[string]error
	failRelease map[string]error
	leases      map[string]lease // by container ID
}

// New returns a Host without namespaces, which goes when the test ends.
func New(t testing.TB) *Host {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir()) // as netnscni does with a path
	if err == nil {
		dir = filepath.Join(dir, fakeDir)
		err = os.Mkdir(dir, 0o755)
	}
	if err != nil {
		t.Fatalf("netnstest: %v", err)
	}
	h := &Host{
		t: t, dir: dir, start: time.Now(),
		names: map[string]*namespace{}, records: map[string][]byte{}, locked: map[string]bool{},
		failCreate: map[string]error{}, failDelete: map[string]error{},
		failConnect: map[string]error{}, failRelease: map[string]error{}, leases: map[string]lease{},
	}
	t.Cleanup(nsys.Register(dir, network{h}))
	t.Cleanup(nsfake.Register(dir, h.enter))
	return h
}

// Option puts a Store on h, for code that calls [netnsutil.NewStore] itself.
// Give it last: it replaces the directory options.
func (h *Host) Option() netnsutil.Option {
	return func(c *nsys.Config) {
		c.Dir, c.RecordDir = h.dir, ""
		c.Begin = func(_, _ string) (nsys.Session, error) { return session{h}, nil }
	}
}

// Store returns owner's Store on h. Calling it again stands for a restart of
// the driver.
func (h *Host) Store(owner string, opts ...netnsutil.Option) *netnsutil.Store {
	h.t.Helper()
	s, err := netnsutil.NewStore(owner, append(slices.Clip(opts), h.Option())...)
	if err != nil {
		h.t.Fatalf("netnstest: %v", err)
	}
	return s
}

// Names returns the sorted names of all namespaces on h.
func (h *Host) Names() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Sorted(maps.Keys(h.names))
}

// Add makes a namespace that no Store knows of, as "ip netns add" would.
func (h *Host) Add(name string) {
	h.t.Helper()
	if !filepath.IsLocal(name) || strings.Contains(name, "/") {
		h.t.Fatalf("netnstest: add %q: bad name", name)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.bind(name, h.newNamespace()); err != nil {
		h.t.Fatalf("netnstest: add %q: %v", name, err)
	}
}

// Remove drops a name behind its Store's back, as "ip netns delete" would.
func (h *Host) Remove(name string) {
	h.t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.find(name)
	if err := h.unbind(name); err != nil {
		h.t.Fatalf("netnstest: remove %q: %v", name, err)
	}
}

// Reboot ends every namespace and empties /run, where Stores keep their records. The
// leases of CNI plugins stay.
func (h *Host) Reboot() {
	h.t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	clear(h.records)
	for name := range h.names {
		if err := h.unbind(name); err != nil {
			h.t.Fatalf("netnstest: reboot: %v", err)
		}
	}
}

// SetInUse says whether the namespace has processes inside.
// [netnsutil.KillInUse] ends them.
func (h *Host) SetInUse(name string, inUse bool) {
	h.t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.find(name).occupied = inUse
}

// Advance makes every namespace older by d, to get past a grace period.
func (h *Host) Advance(d time.Duration) {
	h.t.Helper()
	if d < 0 {
		h.t.Fatalf("netnstest: advance by %v: time does not go back", d)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.advanced += d
}

// FailCreate makes creating name fail with err, until it is called with nil.
func (h *Host) FailCreate(name string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failCreate[name] = err
}

// FailDelete makes deleting name fail with err, until it is called with nil.
func (h *Host) FailDelete(name string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failDelete[name] = err
}

// The methods below need h.mu.

func (h *Host) find(name string) *namespace {
	h.t.Helper()
	ns := h.names[name]
	if ns == nil {
		h.t.Fatalf("netnstest: no namespace is named %q", name)
	}
	return ns
}

// uptime is the fake time since boot. It starts at an hour, so that subtracting an age from it
// gives no negative time.
func (h *Host) uptime() time.Duration { return time.Hour + time.Since(h.start) + h.advanced }

func (h *Host) newNamespace() *namespace {
	h.lastInode++
	return &namespace{host: h, inode: h.lastInode, created: h.uptime(), links: map[string]*link{}, occupants: map[*func()]bool{}}
}

func (h *Host) bind(name string, ns *namespace) error {
	file, err := os.OpenFile(filepath.Join(h.dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	h.names[name] = ns
	return file.Close()
}

func (h *Host) unbind(name string) error {
	delete(h.names, name)
	return os.RemoveAll(filepath.Join(h.dir, name))
}
