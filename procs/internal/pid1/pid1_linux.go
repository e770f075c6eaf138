//go:build amd64 || arm64

package pid1

import (
	"syscall"
	"unsafe"
)

func init() {
	if _, marked := syscall.Getenv(Marker); !marked || syscall.Getpid() != 1 {
		return
	}
	if setUp() {
		waitUntilAlone()
	}
	syscall.Exit(0)
}

// setUp returns false if the start has failed.
func setUp() bool {
	// For SIGCHLD this has the kernel reap the orphans. Without a handler, nothing but a
	// SIGKILL from outside can end an init.
	ignore := [4]uintptr{1} // a struct sigaction with SIG_IGN
	for sig := uintptr(1); sig <= 64; sig++ {
		_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&ignore)), 0, 8, 0, 0) // fails for SIGKILL and SIGSTOP
	}
	name := []byte("corral/init\x00")
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0)

	rights := make([]byte, syscall.CmsgSpace(4))
	_, n, _, _, _ := syscall.Recvmsg(Socket, make([]byte, 1), rights, 0)
	messages, _ := syscall.ParseSocketControlMessage(rights[:n])
	if len(messages) != 1 {
		return false
	}
	fds, _ := syscall.ParseUnixRights(&messages[0])
	if len(fds) != 1 || syscall.Fchdir(fds[0]) != nil {
		return false
	}
	_, _ = syscall.Setsid() // fails if it leads one already
	_ = syscall.Chroot(".") // fails if the caller lacks CAP_SYS_CHROOT
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0, 0); errno != 0 {
		return false
	}
	_, err := syscall.Write(Socket, []byte{1})
	_, _ = syscall.Close(fds[0]), syscall.Close(Socket)
	return err == nil
}

// waitUntilAlone returns once the init is alone. A process may fork and exit between being
// listed and being waited for, so that takes a second list with nothing new in it.
func waitUntilAlone() {
	for ended := map[int]bool{}; ; {
		pids, err := listOthers()
		alone, listed := err == nil, map[int]bool{}
		for _, pid := range pids {
			waited, waitErr := awaitExit(pid)
			if waitErr != nil {
				err = waitErr
			}
			alone, listed[pid] = alone && ended[pid] && !waited && waitErr == nil, true
		}
		if _, waitErr := syscall.Wait4(-1, nil, syscall.WNOHANG|syscall.WALL, nil); alone && waitErr == syscall.ECHILD {
			return
		}
		if ended = listed; err != nil { // the host is short of something; exiting would kill the task
			_ = syscall.Nanosleep(&syscall.Timespec{Sec: 1}, nil)
		}
	}
}

var dirents [4096]byte

// listOthers reads the working directory, which is /proc.
func listOthers() (pids []int, err error) {
	dir, err := syscall.Open(".", syscall.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer syscall.Close(dir)
	for {
		n, err := syscall.ReadDirent(dir, dirents[:])
		if n <= 0 {
			return pids, err
		}
		_, _, names := syscall.ParseDirent(dirents[:n], -1, nil)
		for _, name := range names {
			pid := 0
			for i := 0; i < len(name) && '0' <= name[i] && name[i] <= '9'; i++ {
				pid = 10*pid + int(name[i]-'0')
			}
			if pid > 1 {
				pids = append(pids, pid)
			}
		}
	}
}

// awaitExit uses a pidfd, since the task and its commands are not the init's children.
func awaitExit(pid int) (waited bool, err error) {
	const sysPidfdOpen, pollIn = 434, 1
	fd, _, errno := syscall.RawSyscall(sysPidfdOpen, uintptr(pid), 0, 0)
	if errno == syscall.ESRCH {
		return false, nil
	} else if errno != 0 {
		return false, errno
	}
	defer syscall.Close(int(fd))
	poll := struct {
		fd              int32
		events, revents int16
	}{fd: int32(fd), events: pollIn}
	for timeout := new(syscall.Timespec); ; timeout, waited = nil, true {
		if n, _, _ := syscall.Syscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(timeout)), 0, 0, 0); n == 1 {
			return waited, nil
		}
	}
}
