package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/capset"
)

// Until execve, the child's /proc/self/exe is the binary that started it. A program
// whose interpreter is "/proc/self/exe" becomes that binary, inside the task, and so
// hands the task the host's file. Where the task could then change that file, the
// child is started from a sealed copy of it in memory.
var sealStep = step{name: stepIsolate, prepare: (*Program).sealHelper}

func (p *Program) sealHelper() (err error) {
	if p.isolation() == nil || !p.hasPIDNS() && p.isolation().Root == "" {
		return nil // it has the host's /proc and files anyway
	}
	binary := cmp.Or(p.Helper, SelfExe)
	var st unix.Stat_t
	if err := unix.Stat(binary, &st); err != nil || !p.couldChange(&st) {
		return nil // starting the helper says why it is missing
	}
	// The init is out of the task's reach, and would keep the copy for its whole life.
	if p.InitFile, err = p.Files.Open(binary, unix.O_PATH); err != nil {
		return err
	}
	if p.Sealed, err = p.copyToMemory(binary); err != nil {
		return fmt.Errorf("copy %s, which the task's user could change, to memory: %w", binary, err)
	}
	return nil
}

// couldChange reports whether a task that is not all-powerful anyway could write the
// file, or give itself the right to.
func (p *Program) couldChange(file *unix.Stat_t) bool {
	keep, limited, _ := p.keptCapabilities() // its own step reports an error
	uid := p.hostUser().UID
	switch {
	case p.hasUserNS():
		uids, _ := p.idMaps()
		if _, mapped := mapID(uids, file.Uid); mapped {
			return true
		}
	case uid == 0 && !limited, keep.Has(unix.CAP_SYS_ADMIN):
		return false
	}
	const overFiles capset.Set = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_SETUID
	return uid == file.Uid || file.Mode&0o022 != 0 || keep&overFiles != 0
}

func (p *Program) copyToMemory(path string) (FD, error) {
	from, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer from.Close()
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate(helperName, flags|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.3
		fd, err = unix.MemfdCreate(helperName, flags)
	}
	if errors.Is(err, unix.EACCES) {
		err = because(err, "the sysctl vm.memfd_noexec is 2")
	}
	if err != nil {
		return 0, err
	}
	to := os.NewFile(uintptr(fd), "sealed copy")
	defer to.Close()
	if _, err := io.Copy(to, from); err != nil {
		return 0, err
	}
	// Nobody has mapped it, so this is as strong as F_SEAL_WRITE. That one fails with EBUSY
	// whenever the kernel happens to hold a page, as it does for reclaim.
	const seals = unix.F_SEAL_FUTURE_WRITE | unix.F_SEAL_GROW | unix.F_SEAL_SHRINK | unix.F_SEAL_SEAL
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals); err != nil {
		return 0, err
	}
	return p.Files.Dup(fd)
}

// sealedPath is where a helper that is being started finds the copy.
func (p *Program) sealedPath() string {
	return "/proc/self/fd/" + strconv.Itoa(p.Files.inherited(p.Sealed))
}
