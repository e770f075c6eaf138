package nsys

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/backoff"
)

// Procs lists the processes that have a thread in the namespace at path.
func Procs(path string) ([]int, error) {
	h, err := OpenHandle(path)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	all, err := scan(listProc)
	pids := all[nsLink(h.stat.Ino)]
	slices.Sort(pids)
	return pids, err
}

func listProc() ([]string, error) { return readNamesAt(unix.AT_FDCWD, "/proc") }

func readNamesAt(at int, path string) ([]string, error) {
	fd, err := unix.Openat(at, path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, pathError("open", path, err)
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	return dir.Readdirnames(0)
}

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
// leaves out threads that are inside only for a visit.
func namespacesOf(at int, taskDir string) ([]string, error) {
	tids, err := readNamesAt(at, taskDir)
	if err != nil {
		return nil, unlessHidden(err)
	}
	var links []string
	for _, tid := range tids {
		threadDir := taskDir + "/" + tid
		link, err := namespaceOf(at, threadDir)
		if err != nil {
			return nil, err
		}
		if link == "" || slices.Contains(links, link) {
			continue
		}
		// The first thread always counts, so no process can hide behind the name.
		if len(links) > 0 {
			if visiting, err := isVisiting(at, threadDir, link); err != nil {
				return nil, err
			} else if visiting {
				continue
			}
		}
		links = append(links, link)
	}
	return links, nil
}

// namespaceOf returns "" for a thread that has ended or may not be inspected.
func namespaceOf(at int, threadDir string) (string, error) {
	var buf [32]byte
	n, err := unix.Readlinkat(at, threadDir+"/ns/net", buf[:])
	if err != nil {
		return "", pathError("readlink", threadDir+"/ns/net", unlessHidden(err))
	}
	return string(buf[:n]), nil
}

// isVisiting reports whether a thread that was seen in the namespace link is there
// for a visit, or has left. Its name and its namespace cannot be read together, and
// it may leave and come back between the two, so only several rounds that agree
// make it an occupant.
func isVisiting(at int, threadDir, link string) (bool, error) {
	for range 8 {
		name, err := threadName(at, threadDir)
		if isAny(err, unix.ENOENT, unix.ESRCH) || name == visitorName {
			return true, nil
		} else if unlessHidden(err) != nil {
			return false, pathError("read", threadDir+"/comm", err)
		}
		if now, err := namespaceOf(at, threadDir); err != nil || now != link {
			return true, err
		}
	}
	return false, nil
}

func threadName(at int, threadDir string) (string, error) {
	fd, err := unix.Openat(at, threadDir+"/comm", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer closeFD(fd)
	var buf [32]byte
	n, err := unix.Read(fd, buf[:])
	return strings.TrimSuffix(string(buf[:max(n, 0)]), "\n"), err
}

// unlessHidden drops the errors of a process that has ended or may not be inspected.
func unlessHidden(err error) error {
	if isAny(err, unix.ENOENT, unix.ESRCH, unix.EACCES, unix.EPERM) {
		return nil
	}
	return err
}

// A scanner lets concurrent callers share scans of /proc, yet answers each from
// a scan that began after it asked.
type scanner struct {
	scanning sync.Mutex

	mu   sync.Mutex
	next func() (map[string][]int, error) // the scan that has yet to begin
}

func (c *scanner) inside(inode uint64) ([]int, error) {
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
func (c *scanner) take() (map[string][]int, error) {
	c.scanning.Lock()
	defer c.scanning.Unlock()
	c.mu.Lock()
	c.next = nil
	c.mu.Unlock()
	return scan(listProc)
}

func (n *namespace) Occupied() (bool, error) {
	pids, err := n.session.scanner.inside(n.stat.Ino)
	return len(pids) > 0, err
}

func (n *namespace) Killable() error {
	pids, err := n.session.scanner.inside(n.stat.Ino)
	if err != nil {
		return err
	}
	return n.signalAll(pids, 0)
}

func (n *namespace) Kill(ctx context.Context) error {
	// A scan can still miss a process that forks and exits without end, so only
	// two empty scans in a row count.
	for round, empty := uint64(0), 0; empty < 2; round++ {
		pids, err := n.session.scanner.inside(n.stat.Ino)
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
