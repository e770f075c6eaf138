package nsys

import (
	"fmt"
	"path"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// A namespace is a Handle that a session opened.
type namespace struct {
	*Handle
	session *session
}

func (n *namespace) IsHost() (bool, error) {
	var home unix.Stat_t
	if err := unix.Fstat(int(n.session.home), &home); err != nil {
		return false, pathError("stat", threadNS, err)
	}
	return n.isHost(&home)
}

func (n *namespace) Aliased() (bool, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return false, fmt.Errorf("read mount table: %w", err)
	}
	byID := make(map[int]*mountinfo.Info, len(mounts))
	for _, m := range mounts {
		byID[m.ID] = m
	}
	// Propagation shows one name at several paths, so count the files beneath.
	type file struct {
		major, minor int
		path         string
	}
	files := map[file]bool{}
	root := nsLink(n.stat.Ino)
	for _, m := range mounts {
		if m.FSType != "nsfs" || m.Root != root {
			continue
		}
		switch parent := byID[m.Parent]; {
		case parent == nil:
			files[file{path: m.Mountpoint}] = true
		case parent.Root != root:
			within := path.Join(parent.Root, strings.TrimPrefix(m.Mountpoint, parent.Mountpoint))
			files[file{parent.Major, parent.Minor, within}] = true
		}
	}
	return len(files) > 1, nil
}

// nsLink is how the kernel spells a namespace in /proc.
func nsLink(inode uint64) string { return fmt.Sprintf("net:[%d]", inode) }
