package testenv

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
)

const isLinux = true

func addKernelObjects(held inventory) error {
	return errors.Join(addDescriptors(held), addProcesses(held), addNamed(held))
}

func (held inventory) add(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	held[text] = text
}

// addDescriptors opens a directory first, which starts the runtime's poller:
// its descriptors are thus in every inventory, and anyone else's epoll shows.
func addDescriptors(held inventory) error {
	dir, err := os.Open("/proc/self/fd")
	if err != nil {
		return err
	}
	defer dir.Close()
	fds, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, fd := range fds {
		target, err := os.Readlink("/proc/self/fd/" + fd)
		if err == nil && fd != strconv.Itoa(int(dir.Fd())) {
			held.add("descriptor %s: %s", fd, target)
		}
	}
	return nil
}

// addProcesses adds children, zombies included, and orphans that carry one of
// this run's names on their command line, as all that come from Command do.
func addProcesses(held inventory) error {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return err
	}
	self := strconv.Itoa(os.Getpid())
	skip := append(kernelThreads(), self)
	for _, entry := range entries {
		pid := entry.Name()
		if pid[0] < '0' || pid[0] > '9' || slices.Contains(skip, pid) {
			continue
		}
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		if err != nil {
			continue // it has gone
		}
		nameEnd := bytes.LastIndexByte(stat, ')') + 1
		fields := strings.Fields(string(stat[nameEnd:])) // state, parent, group, ...
		if len(fields) < 3 {
			continue
		}
		argv, _ := os.ReadFile("/proc/" + pid + "/cmdline")
		if fields[1] == self || bytes.Contains(argv, []byte(prefix())) {
			held["process "+pid] = fmt.Sprintf("process %s in state %s: %s",
				stat[:nameEnd], fields[0], bytes.ReplaceAll(argv, []byte{0}, []byte{' '}))
		}
	}
	return nil
}

// kernelThreads lists most of a guest's processes, which are slow to read there.
func kernelThreads() []string {
	if name, _ := os.ReadFile("/proc/2/comm"); string(name) != "kthreadd\n" {
		return nil
	}
	list, _ := os.ReadFile("/proc/2/task/2/children")
	return strings.Fields(string(list))
}

// addNamed adds the cgroups, mounts and network namespaces named after Name.
// It looks at nothing else, because other packages' tests run meanwhile.
func addNamed(held inventory) error {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	for _, mount := range mounts {
		if strings.Contains(mount.Mountpoint, prefix()) {
			held.add("mount %s", mount.Mountpoint)
		}
		if mount.FSType != "cgroup" && mount.FSType != "cgroup2" {
			continue
		}
		// Errors are other people's cgroups, going away or closed to us.
		_ = filepath.WalkDir(mount.Mountpoint, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.IsDir() && strings.Contains(d.Name(), prefix()) {
				held.add("cgroup %s", path)
				return fs.SkipDir
			}
			return nil
		})
	}
	namespaces, err := filepath.Glob("/run/netns/*" + prefix() + "*")
	for _, path := range namespaces {
		held.add("namespace %s", path)
	}
	return err
}
