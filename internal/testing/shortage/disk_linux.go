package shortage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
)

// roomy is the size of a Disk while there is no shortage.
const roomy = "size=16m,nr_inodes=4096"

// Disk is a small tmpfs that only the test's process and its children see. Each of
// its shortages lasts until lift is called or the test ends.
type Disk struct{ mount string }

// OnDisk runs a subtest that has a Disk.
func OnDisk(t *testing.T, name string, f func(*testing.T, *Disk)) {
	t.Helper()
	isolate(t, name, func(t *testing.T) string {
		mount, err := os.MkdirTemp("", "disk") // unlike t.TempDir, open to other users
		must.NoError(t, err)
		t.Cleanup(func() { must.NoError(t, os.Remove(mount)) })
		return mount
	}, func(t *testing.T, mount string) {
		must.NoError(t, unix.Mount("tmpfs", mount, "tmpfs", 0, roomy+",mode=755"))
		// Some of the disk is always in use, because a size of 0 would mean no limit.
		must.NoError(t, os.WriteFile(filepath.Join(mount, "ballast"), []byte{1}, 0o600))
		f(t, &Disk{mount})
	})
}

// Dir makes an empty directory on the disk.
func (d *Disk) Dir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp(d.mount, "")
	must.NoError(t, err)
	return dir
}

// LimitBlocks leaves that many pages free.
func (d *Disk) LimitBlocks(t testing.TB, free int) (lift func()) {
	t.Helper()
	var st unix.Statfs_t
	must.NoError(t, unix.Statfs(d.mount, &st))
	must.NoError(t, d.remount(0, fmt.Sprint("nr_blocks=", st.Blocks-st.Bfree+uint64(free))))
	return lifter(t, d.restore)
}

// LimitInodes leaves room for that many more files and directories.
func (d *Disk) LimitInodes(t testing.TB, free int) (lift func()) {
	t.Helper()
	var st unix.Statfs_t
	must.NoError(t, unix.Statfs(d.mount, &st))
	must.NoError(t, d.remount(0, fmt.Sprint("nr_inodes=", st.Files-st.Ffree+uint64(free))))
	return lifter(t, d.restore)
}

// ReadOnly makes the disk read-only. The kernel refuses that while a file is open for
// writing. The disk is then covered by a read-only view, and what is open stays writable.
func (d *Disk) ReadOnly(t testing.TB) (lift func()) {
	t.Helper()
	if err := d.remount(unix.MS_RDONLY, ""); !errors.Is(err, unix.EBUSY) {
		must.NoError(t, err)
		return lifter(t, d.restore)
	}
	must.NoError(t, unix.Mount(d.mount, d.mount, "", unix.MS_BIND|unix.MS_REC, ""))
	must.NoError(t, d.remount(unix.MS_BIND|unix.MS_RDONLY, ""))
	return lifter(t, func() error { return unix.Unmount(d.mount, unix.MNT_DETACH) })
}

func (d *Disk) remount(flags uintptr, options string) error {
	return unix.Mount("", d.mount, "", unix.MS_REMOUNT|flags, options)
}

func (d *Disk) restore() error { return d.remount(0, roomy) }

// lifter returns a function that calls undo once, at the latest when the test ends.
func lifter(t testing.TB, undo func() error) func() {
	lift := sync.OnceFunc(func() {
		if err := undo(); err != nil {
			t.Errorf("lift the shortage: %v", err)
		}
	})
	t.Cleanup(lift)
	return lift
}
