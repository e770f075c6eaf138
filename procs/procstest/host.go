package procstest

import (
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/seam"
)

// firstPID is above every PID of Linux, so a made-up one never names a real process.
const firstPID = 5_000_000

// A Host is a machine in memory, on which tasks are scripts. Give the embedded
// [procs.Host] to the code under test. It must come from [NewHost], and is safe for
// concurrent use.
type Host struct {
	*procs.Host

	logs       logFiles
	goroutines sync.WaitGroup

	// turn is held by a start, and by what must wait for one. It is a channel because a
	// goroutine that waits for a mutex keeps the clock of a synctest bubble from moving.
	turn chan struct{}

	// marking is held to mark a cgroup as a task's, and to act on all of one that is so marked.
	marking chan struct{}

	over chan struct{} // closed when the test has ended

	mu       sync.Mutex // also guards every Process, member and task
	bootID   string
	bootTime time.Time
	lastPID  int
	scripts  map[string]Script
	started  []*Process
	members  map[int]*member // the living
	open     map[*task]bool
}

// NewHost returns a Host with no programs. What still runs on it when the test ends is
// killed, and no more can start. To use it with testing/synctest, call NewHost inside the bubble.
func NewHost(tb testing.TB) *Host {
	h := &Host{
		turn: make(chan struct{}, 1), marking: make(chan struct{}, 1), over: make(chan struct{}),
		bootID: newBootID(), bootTime: time.Now(), lastPID: firstPID,
		scripts: map[string]Script{}, members: map[int]*member{}, open: map[*task]bool{},
	}
	h.Host = (*procs.Host)(seam.NewHost(machine{h}))
	tb.TempDir() // the first call sets when all are removed, which must be after the scripts' last writes
	tb.Cleanup(func() {
		close(h.over)
		h.Reboot()
		h.goroutines.Wait()
	})
	return h
}

func newBootID() string { return "fake-" + rand.Text() }

func (h *Host) lock() (unlock func()) {
	h.mu.Lock()
	return h.mu.Unlock
}

// Install adds or replaces a program. A task runs the script whose name is its Argv[0],
// or else the last element of that. With neither, its start fails as for a missing file.
func (h *Host) Install(name string, s Script) {
	defer h.lock()()
	h.scripts[name] = s
}

// Started returns the main process of every task and command so far, oldest first.
// A start that failed has none.
func (h *Host) Started() []*Process {
	defer h.lock()()
	return slices.Clone(h.started)
}

// Last returns the newest of [Host.Started], or nil.
func (h *Host) Last() *Process {
	defer h.lock()()
	if len(h.started) == 0 {
		return nil
	}
	return h.started[len(h.started)-1]
}

// Running returns the sorted PIDs of all living processes, daemons included. Check
// that it is empty to see that a driver leaks none.
func (h *Host) Running() []int {
	defer h.lock()()
	return slices.Sorted(maps.Keys(h.members))
}

// Restart plays the death of the driver, between two of its calls; the test then makes a
// new one. Every Task is closed. Tasks with DieWithCaller are killed, and those with a
// terminal get SIGHUP.
//
// A task without a StateDir runs on, but its time limits lapse, its exit will be unknown,
// and it gets SIGPIPE if it writes to anything but an *os.File.
func (h *Host) Restart() {
	defer h.settle()()
	for t := range h.open {
		t.close()
	}
	for _, p := range h.started {
		if p.tasks = nil; p.spec.StateDir == "" {
			p.loseParent()
		}
		switch {
		case p.spec.DieWithCaller:
			p.main.signal(syscall.SIGKILL)
		case p.spec.Terminal != nil:
			p.main.signal(signalNamed("SIGHUP"))
		}
	}
}

// Reboot plays a loss of power. Every Task is closed, every process ends with no record
// of how, and the boot ID changes. Programs, logs and state directories stay.
//
// Reboot the fake cgroups and namespaces after this, so that their kills are not recorded.
func (h *Host) Reboot() {
	defer h.settle()()
	for t := range h.open {
		t.close()
	}
	for _, p := range h.started {
		p.tasks = nil
		p.loseParent()
	}
	for _, m := range h.members {
		m.signal(syscall.SIGKILL)
	}
	h.bootID, h.bootTime = newBootID(), time.Now()
}

// settle waits until no start is under way and every exit so far is recorded. It
// returns with the lock held.
func (h *Host) settle() (unlock func()) {
	h.turn <- struct{}{}
	for _, p := range h.Started() {
		p.awaitIfEnded()
	}
	h.mu.Lock()
	<-h.turn
	return h.mu.Unlock
}
