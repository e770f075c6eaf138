package capset

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Thread holds the sets that capget and capset exchange.
type Thread struct{ Effective, Permitted, Inheritable Set }

// Current returns the calling thread's sets.
func Current() (Thread, error) {
	var d [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &d[0]); err != nil {
		return Thread{}, os.NewSyscallError("capget", err)
	}
	return Thread{
		Effective:   Set(d[1].Effective)<<32 | Set(d[0].Effective),
		Permitted:   Set(d[1].Permitted)<<32 | Set(d[0].Permitted),
		Inheritable: Set(d[1].Inheritable)<<32 | Set(d[0].Inheritable),
	}, nil
}

// Args returns the arguments with which capset makes t the calling thread's sets.
func (t Thread) Args() (*unix.CapUserHeader, *[2]unix.CapUserData) {
	d := new([2]unix.CapUserData)
	for i := range d {
		d[i] = unix.CapUserData{
			Effective:   uint32(t.Effective >> (32 * i)),
			Permitted:   uint32(t.Permitted >> (32 * i)),
			Inheritable: uint32(t.Inheritable >> (32 * i)),
		}
	}
	return &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, d
}

// Bounding returns the calling thread's bounding set, including capabilities
// that have no name here.
func Bounding() (Set, error) {
	var s Set
	for n := range 64 {
		in, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, uintptr(n), 0, 0, 0)
		if n > 0 && errors.Is(err, unix.EINVAL) {
			break // past the kernel's last
		}
		if err != nil {
			return 0, os.NewSyscallError("prctl PR_CAPBSET_READ", err)
		}
		s |= Set(in) << n
	}
	return s, nil
}

// Grantable returns the capabilities that the calling thread can hand to a
// program that it executes.
func Grantable() (Set, error) {
	t, err := Current()
	if err != nil {
		return 0, err
	}
	bounding, err := Bounding()
	return t.Permitted & bounding, err
}
