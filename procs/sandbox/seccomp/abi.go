package seccomp

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// An abi is one entry point to the kernel, with its own numbers for the calls.
type abi struct {
	arch    specs.Arch
	audit   uint32 // the architecture that seccomp sees
	base    uint32 // added to every number
	wide    bool   // arguments have 64 bits
	numbers map[string][]uint32
}

const (
	// x32 has the architecture of x86-64, and this bit in its numbers.
	x32Bit = 1 << 30

	// Since Linux 5.1 each new call has the same number everywhere, in this range. Above
	// it are old calls that only x32 or arm has.
	firstShared, lastShared = 424, 511
)

// abis has the entry points for each GOARCH, its own first, and x32 after x86-64.
var abis = sync.OnceValue(func() map[string][]*abi {
	// The tables are those of Linux 6.15. What is added here is newer, or is the name
	// by which profiles know a call.
	x86Added := map[string]uint32{"uprobe": 336}
	amd64 := newABI(specs.ArchX86_64, arch.X86_64, x86Added)
	x32 := newABI(specs.ArchX32, arch.X32, x86Added)
	i386 := newABI(specs.ArchX86, arch.I386, nil)
	arm64 := newABI(specs.ArchAARCH64, arch.AARCH64, map[string]uint32{"newfstatat": 79})
	arm := newABI(specs.ArchARM, arch.ARM, map[string]uint32{"sync_file_range2": 341})
	amd64.wide, arm64.wide = true, true
	maps.DeleteFunc(arm64.numbers, func(name string, numbers []uint32) bool {
		// The table has the generic calls for 64-bit time, which only 32-bit kernels have.
		return numbers[0] >= 403 && numbers[0] < firstShared || name == "fstatat" || name == "arch_specific_syscall"
	})
	return map[string][]*abi{"amd64": {amd64, x32, i386}, "386": {i386, amd64, x32}, "arm64": {arm64, arm}, "arm": {arm, arm64}}
})

var sharedAdded = map[string]uint32{"file_getattr": 468, "file_setattr": 469, "listns": 470, "rseq_slice_yield": 471}

func newABI(name specs.Arch, table *arch.Info, added map[string]uint32) *abi {
	a := &abi{arch: name, audit: uint32(table.ID), base: uint32(table.SeccompMask), numbers: map[string][]uint32{}}
	// Some calls have two numbers on x32, of which table.SyscallNames has one at random.
	for number, name := range table.SyscallNumbers {
		a.numbers[name] = append(a.numbers[name], uint32(number))
	}
	for _, more := range []map[string]uint32{sharedAdded, added} {
		for name, number := range more {
			a.numbers[name] = []uint32{number}
		}
	}
	return a
}

// tablesWith returns the entry points, of any GOARCH, that have a call.
func tablesWith(name string) (found []*abi) {
	for _, a := range slices.Concat(abis()["amd64"], abis()["arm64"]) {
		if a.numbers[name] != nil {
			found = append(found, a)
		}
	}
	return found
}

func known(name string) bool { return tablesWith(name) != nil }

// A multiplexer is a call of i386 that makes others. Its first argument says which, and
// theirs are in memory or in other places than usual.
type multiplexer struct {
	name  string
	mask  uint64   // the bits of the first argument that count
	calls []string // indexed by those bits
}

// The numbers are those of linux/net.h and linux/ipc.h.
var multiplexers = []multiplexer{
	{"socketcall", 0xffffffff, []string{
		1: "socket", "bind", "connect", "listen", "accept", "getsockname", "getpeername", "socketpair", "send", "recv",
		"sendto", "recvfrom", "shutdown", "setsockopt", "getsockopt", "sendmsg", "recvmsg", "accept4", "recvmmsg", "sendmmsg",
	}},
	{"ipc", 0xffff, []string{
		1: "semop", "semget", "semctl", "semtimedop",
		11: "msgsnd", "msgrcv", "msgget", "msgctl",
		21: "shmat", "shmdt", "shmget", "shmctl",
	}},
}

// irregularForms has the 32-bit calls that are not named after their 64-bit form by
// the rule in wideForm.
var irregularForms = map[string]string{
	"_llseek": "lseek", "_newselect": "select", "mmap2": "mmap", "umount": "umount2", "stime": "settimeofday",
	"fstatat64": "newfstatat", "oldstat": "stat", "oldlstat": "lstat", "oldfstat": "fstat", "readdir": "getdents",
	"olduname": "uname", "oldolduname": "uname", "ugetrlimit": "getrlimit", "nice": "setpriority", "waitpid": "wait4",
	"send": "sendto", "recv": "recvfrom", "fadvise64_64": "fadvise64", "arm_fadvise64_64": "fadvise64",
	"arm_sync_file_range": "sync_file_range", "sync_file_range2": "sync_file_range",
	"signal": "rt_sigaction", "sigaction": "rt_sigaction", "sigreturn": "rt_sigreturn", "sigsuspend": "rt_sigsuspend",
	"sigpending": "rt_sigpending", "sigprocmask": "rt_sigprocmask", "sgetmask": "rt_sigprocmask", "ssetmask": "rt_sigprocmask",
}

// wideForm returns the name that a call has on 64-bit architectures, if it has another.
func wideForm(name string) string {
	if wide, ok := irregularForms[name]; ok {
		return wide
	}
	for _, suffix := range []string{"_time64", "64", "32"} {
		if stem, ok := strings.CutSuffix(name, suffix); ok && known(stem) &&
			!slices.ContainsFunc(tablesWith(name), func(a *abi) bool { return a.wide }) {
			return stem
		}
	}
	return name
}

// forms returns every name of a call.
func forms(name string) []string {
	wide := wideForm(name)
	candidates := slices.AppendSeq([]string{wide, wide + "_time64", wide + "64", wide + "32"}, maps.Keys(irregularForms))
	return slices.DeleteFunc(candidates, func(form string) bool { return wideForm(form) != wide || !known(form) })
}
