package nsys

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/backoff"
)

// Procs lists the processes that have a thread in the namespace at path.
func Procs(path string) ([]int, error) {
	fd, err := openNS(path)
	if err != nil {
		return nil, err
	}
	defer closeFD(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, err
	}
	all, err := scan(listProc)
	pids := all[nsLink(st.Ino)]
	slices.Sort(pids)
	return pids, err
}

func listProc() ([]string, error) { return readNames("/proc") }

// maxListings bounds a scan on a host where processes never stop ending.
const maxListings = 16

// scan maps each namespace, as nsLink spells it, to the processes in it. One
// that ends before its turn may have left a child, as a daemon does, so then
// scan lists again and looks at the newcomers.
func scan(list func() ([]string, error)) (map[string][]int, error) {
	all, seen := map[string][]int{}, map[int]bool{}
	for round, again := 0, true; again && round < maxListings; round++ {
		names, err := list()
		if err != nil {
			return nil, err
		}
		again = false
		for _, name := range names {
			pid, err := strconv.Atoi(name)
			if err != nil || seen[pid] {
				continue
			}
			seen[pid] = true
			links, err := namespacesOf(unix.AT_FDCWD, "/proc/"+name+"/task")
			if err != nil {
				return nil, err
			}
			again = again || len(links) == 0
			for _, link := range links {
				all[link] = append(all[link], pid)
			}
		}
	}
	return all, nil
}

// namespacesOf lists the distinct namespaces of a process's live threads. It
// leaves out those that a Store is merely identifying.
func namespacesOf(at int, taskDir string) ([]string, error) {
	tids, err := readNamesAt(at, taskDir)
	if err != nil {
		return nil, unlessHidden(err)
	}
	var links []string
	var buf [32]byte
	for _, tid := range tids {
		path := taskDir + "/" + tid + "/ns/net"
		n, err := unix.Readlinkat(at, path, buf[:])
		if unlessHidden(err) != nil {
			return nil, pathError("readlink", path, err)
		}
		if err != nil || slices.Contains(links, string(buf[:n])) {
			continue
		}
		// The first thread always counts, so no process can hide behind the name.
		if len(links) == 0 || !isProbe(at, taskDir+"/"+tid) {
			links = append(links, string(buf[:n]))
		}
	}
	return links, nil
}

// probeName is the name of a thread that is in a namespace only to identify it.
const probeName = "netnsutil-probe"

// isProbe is also true of a thread that has ended.
func isProbe(at int, threadDir string) bool {
	fd, err := unix.Openat(at, threadDir+"/comm", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return isAny(err, unix.ENOENT, unix.ESRCH)
	}
	defer closeFD(fd)
	var buf [32]byte
	n, err := unix.Read(fd, buf[:])
	if err != nil {
		return isAny(err, unix.ESRCH)
	}
	return string(buf[:n]) == probeName+"\n"
}

// unlessHidden drops the errors of a process that has ended or may not be inspected.
func unlessHidden(err error) error {
	if isAny(err, unix.ENOENT, unix.ESRCH, unix.EACCES, unix.EPERM) {
		return nil
	}
	return err
}

// A census lets concurrent callers share scans of /proc, yet answers each from
// a scan that began after it asked.
type census struct {
	scanning sync.Mutex

	mu   sync.Mutex
	next func() (map[string][]int, error) // the scan that has yet to begin
}

func (c *census) inside(inode uint64) ([]int, error) {
	c.mu.Lock()
	if c.next == nil {
		c.next = sync.OnceValues(c.take)
	}
	result := c.next
	c.mu.Unlock()
	all, err := result()
	return all[nsLink(inode)], err
}

// take gathers callers for as long as the previous scan runs.
func (c *census) take() (map[string][]int, error) {
	c.scanning.Lock()
	defer c.scanning.Unlock()
	c.mu.Lock()
	c.next = nil
	c.mu.Unlock()
	return scan(listProc)
}

func (n *namespace) Occupied() (bool, error) {
	pids, err := n.session.census.inside(n.stat.Ino)
	return len(pids) > 0, err
}

func (n *namespace) Killable() error {
	pids, err := n.session.census.inside(n.stat.Ino)
	if err != nil {
		return err
	}
	return n.signalAll(pids, 0)
}

func (n *namespace) Kill(ctx context.Context) error {
	// A scan can still miss a process that forks and exits without end, so only
	// two empty scans in a row count.
	for round, empty := uint64(0), 0; empty < 2; round++ {
		pids, err := n.session.census.inside(n.stat.Ino)
		if err != nil {
			return err
		}
		if len(pids) == 0 {
			empty++
			continue
		}
		empty = 0
		// Signal 0 first: if one must be spared, the namespace stays, and so do the rest.
		for _, sig := range []unix.Signal{0, unix.SIGKILL} {
			if err := n.signalAll(pids, sig); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %d killed processes: %w", len(pids), ctx.Err())
		case <-time.After(backoff.Delay(time.Millisecond, 100*time.Millisecond, round)):
		}
	}
	return nil
}

func (n *namespace) signalAll(pids []int, sig unix.Signal) error {
	// The caller as this /proc numbers it, which need not be as getpid does.
	self, err := os.Readlink("/proc/self")
	if err != nil {
		return err
	}
	for _, pid := range pids {
		if pid == 1 || strconv.Itoa(pid) == self {
			return ErrInUse
		}
		if err := n.signal(pid, sig); err != nil {
			return fmt.Errorf("kill process %d: %w", pid, err)
		}
	}
	return nil
}

// signal checks and signals through one descriptor of /proc/PID, which never
// comes to mean another process. One with a thread elsewhere may be only
// visiting, as a CNI plugin or another driver's health check is, and gives ErrInUse.
func (n *namespace) signal(pid int, sig unix.Signal) error {
	dir, err := unix.Open("/proc/"+strconv.Itoa(pid), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return unlessHidden(err)
	}
	defer closeFD(dir)
	links, err := namespacesOf(dir, "task")
	switch {
	case !slices.Contains(links, nsLink(n.stat.Ino)):
		return err
	case len(links) > 1:
		return ErrInUse
	}
	if err := unix.PidfdSendSignal(dir, sig, nil, 0); !isAny(err, unix.ESRCH) {
		return os.NewSyscallError("pidfd_send_signal", err)
	}
	return nil
}
