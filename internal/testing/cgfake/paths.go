package cgfake

import (
	"syscall"

	"github.com/corral/corral/internal/cgfs"
)

// Stat implements cgfs.FS.
func (k *Kernel) Stat(p string) (cgfs.Info, error) {
	defer k.lock()()
	c, err := k.find(p)
	if err != nil {
		return cgfs.Info{}, err
	}
	info := c.info
	info.HasChildren = len(c.children) > 0
	return info, nil
}

// Rmdir implements cgfs.FS.
func (k *Kernel) Rmdir(p string) error {
	unlock := k.lock()
	c, err := k.find(p)
	unlock()
	if err != nil {
		return err
	} else if c.parent == nil {
		return syscall.EBUSY
	}
	return (&dir{c.parent}).Rmdir(c.name)
}

// CgroupsOf implements cgfs.FS.
func (k *Kernel) CgroupsOf(pid int) (v1 map[string]string, v2 string, err error) {
	defer k.lock()()
	k.refresh()
	t := k.tasks[pid]
	if t == nil {
		return nil, "", syscall.ENOENT
	}
	v1 = map[string]string{}
	for root, c := range t.in {
		for one := range root.serves.Each() {
			v1[one.V1Name()], v2 = c.path(), c.path()
		}
	}
	return v1, v2, nil
}

// Halted implements cgfs.FS. Here a thread freezes when its cgroup does.
func (*Kernel) Halted(int) (bool, error) { return true, nil }
