// Join is the least that a Go helper can do: it joins v1 cgroups and executes a
// program, which closes descriptor 3.
//
//	join TASKS-FILE... -- PROGRAM [ARG...]
package main

import (
	"os"
	"runtime"
	"syscall"
)

func init() { runtime.LockOSThread() }

func main() {
	args := os.Args[1:]
	for ; args[0] != "--"; args = args[1:] {
		fd, err := syscall.Open(args[0], syscall.O_WRONLY|syscall.O_CLOEXEC, 0)
		if err == nil {
			_, err = syscall.Write(fd, []byte("0"))
		}
		if err != nil {
			panic(err)
		}
	}
	syscall.CloseOnExec(3)
	panic(syscall.Exec(args[1], args[1:], nil))
}
