package confine

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	readAccess    = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	executeAccess = readAccess | unix.LANDLOCK_ACCESS_FS_EXECUTE
	writeAccess   = readAccess | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE |
		unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE | unix.LANDLOCK_ACCESS_FS_REFER |
		unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_SYM |
		unix.LANDLOCK_ACCESS_FS_MAKE_SOCK | unix.LANDLOCK_ACCESS_FS_MAKE_FIFO

	// Never granted: a disk's node in a writable directory opens every file.
	deviceAccess = unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK

	// All that the kernel accepts in a rule for anything but a directory.
	fileAccess = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE |
		unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_EXECUTE
)

// handledAccess returns the rights that are denied unless a rule grants them.
func handledAccess(abi int) uint64 {
	var handled uint64 = writeAccess | executeAccess | deviceAccess
	if abi < 3 {
		handled &^= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if abi < 2 {
		handled &^= unix.LANDLOCK_ACCESS_FS_REFER
	}
	return handled
}

// newRuleset returns a close-on-exec descriptor for c's paths.
func newRuleset(c *Config) (int, error) {
	handled := handledAccess(c.Landlock)
	// The first field of landlock_ruleset_attr, which every ABI accepts alone.
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&handled)), unsafe.Sizeof(handled), 0)
	if errno != 0 {
		return -1, fmt.Errorf("create Landlock ruleset: %w", errno)
	}
	for _, list := range []struct {
		paths  []string
		access uint64
	}{{c.Read, readAccess}, {c.Write, writeAccess}, {c.Execute, executeAccess}} {
		for _, path := range list.paths {
			if err := addRule(fd, path, list.access&handled); err != nil {
				_ = unix.Close(int(fd))
				return -1, fmt.Errorf("allow path %q: %w", path, err)
			}
		}
	}
	return int(fd), nil
}

func addRule(ruleset uintptr, path string, access uint64) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFDIR {
		access &= fileAccess
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access, Parent_fd: int32(fd)}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	// EBADFD is for a pipe or the like, as behind /dev/stdout, which Landlock
	// never restricts.
	if errno != 0 && errno != unix.EBADFD {
		return errno
	}
	return nil
}

// enterRuleset restricts the calling thread and closes the ruleset.
func enterRuleset(ruleset int) error {
	defer unix.Close(ruleset)
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(ruleset), 0, 0); errno != 0 {
		return fmt.Errorf("enter Landlock domain: %w", errno)
	}
	return nil
}
