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
	all, err := scan()
	pids := all[nsLink(st.Ino)]
	slices.Sort(pids)
	return pids, err
}

// scan maps each namespace, as nsLink spells it, to the processes in it.
func scan() (map[string][]int, error) {
	names, err := readNames("/proc")
	if err != nil {
		return nil, err
	}
	all := map[string][]int{}
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		links, err := namespacesOf(unix.AT_FDCWD, "/proc/"+name+"/task")
		if err != nil {
			return nil, err
		}
		for _, link := range links {
			all[link] = append(all[link], pid)
		}
	}
	return all, nil
}

// namespacesOf lists the distinct namespaces of a process's live threads, that
// of its oldest thread first.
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
		if err == nil && !slices.Contains(links, string(buf[:n])) {
			links = append(links, string(buf[:n]))
		}
	}
	return links, nil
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
	return scan()
}

func (n *namespace) Occupied() (bool, error) {
	pids, err := n.session.census.inside(n.stat.Ino)
	return len(pids) > 0, err
}

func (n *namespace) Kill(ctx context.Context) error {
	// The caller as this /proc numbers it, which need not be as getpid does.
	self, err := os.Readlink("/proc/self")
	if err != nil {
		return err
	}
	// A scan misses a child born behind it whose parent then exits, so only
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
		if slices.ContainsFunc(pids, func(pid int) bool { return pid == 1 || strconv.Itoa(pid) == self }) {
			return ErrInUse
		}
		// Signal 0 first: if one must be spared, the namespace stays, and so do the rest.
		for _, sig := range []unix.Signal{0, unix.SIGKILL} {
			for _, pid := range pids {
				if err := n.signal(pid, sig); err != nil {
					return fmt.Errorf("kill process %d: %w", pid, err)
				}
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

// signal checks and signals through one descriptor of /proc/PID, which never
// comes to mean another process. One that lives elsewhere and only has a thread
// visiting, such as another driver making a health check, gives ErrInUse.
func (n *namespace) signal(pid int, sig unix.Signal) error {
	dir, err := unix.Open("/proc/"+strconv.Itoa(pid), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return unlessHidden(err)
	}
	defer closeFD(dir)
	links, err := namespacesOf(dir, "task")
	switch i := slices.Index(links, nsLink(n.stat.Ino)); {
	case i < 0:
		return err
	case i > 0:
		return ErrInUse
	}
	if err := unix.PidfdSendSignal(dir, sig, nil, 0); !isAny(err, unix.ESRCH) {
		return os.NewSyscallError("pidfd_send_signal", err)
	}
	return nil
}
