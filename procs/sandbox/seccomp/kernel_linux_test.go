package seccomp

import (
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

func init() {
	// Each argument is a call's number and arguments. It prints the errno of each.
	testenv.Program("calls", func() {
		for _, text := range os.Args[1:] {
			var a [7]uintptr
			for i, word := range strings.Fields(text) {
				n, _ := strconv.ParseUint(word, 10, 64)
				a[i] = uintptr(n)
			}
			_, _, errno := unix.Syscall6(a[0], a[1], a[2], a[3], a[4], a[5], a[6])
			fmt.Println(int(errno))
		}
	})
}

// calls returns the command that makes system calls.
func calls(list ...[]uint64) []string {
	var args []string
	for _, call := range list {
		args = append(args, strings.Trim(fmt.Sprint(call), "[]"))
	}
	return testenv.Command("calls", args...)
}

// run returns how a task ended, and what it printed, with single spaces.
func run(t *testing.T, spec procs.Spec) (procs.Exit, string) {
	t.Helper()
	var out strings.Builder
	spec.Stdout, spec.Stderr = &out, &out
	spec.Rlimits = []procs.Rlimit{{Resource: "core"}}
	task, err := procs.Start(t.Context(), spec)
	must.NoError(t, err)
	defer task.Close()
	exit, err := task.Wait(t.Context())
	must.NoError(t, err)
	return exit, strings.Join(strings.Fields(out.String()), " ")
}

func policyOf(filter *sandbox.Filter, err error) *sandbox.Policy {
	if err != nil {
		panic(err)
	}
	return &sandbox.Policy{Seccomp: filter}
}

func TestDefaultOnTheKernel(t *testing.T) {
	// With these arguments, none of the calls changes anything.
	argv := calls(
		[]uint64{unix.SYS_GETPPID},
		[]uint64{unix.SYS_PERSONALITY, 0xffffffff},
		[]uint64{unix.SYS_KEYCTL, 9999},
		[]uint64{unix.SYS_SOCKET, unix.AF_VSOCK, 9999},
		[]uint64{1000},
		[]uint64{unix.SYS_UNSHARE, 0},
		[]uint64{unix.SYS_CLONE3},
	)
	_, out := run(t, procs.Spec{Argv: argv, Sandbox: policyOf(Default(nil))})
	must.Eq(t, "0 0 1 1 38 1 38", out)

	t.Run("CAP_SYS_ADMIN", func(t *testing.T) {
		testenv.Root(t)
		policy := policyOf(Default(keeping("sys_admin")))
		_, err := procs.Start(t.Context(), procs.Spec{Argv: argv, Sandbox: policy})
		must.ErrorIs(t, err, fs.ErrInvalid)
		policy.Capabilities = keeping("sys_admin")
		_, out := run(t, procs.Spec{Argv: argv, Sandbox: policy})
		must.Eq(t, "0 0 1 1 38 0 22", out)
	})
}

func TestKernelAgreesWithTheProfile(t *testing.T) {
	// These take no arguments, so any may be passed.
	numbers := map[string]uint64{"getppid": unix.SYS_GETPPID, "munlockall": unix.SYS_MUNLOCKALL}
	names := []string{"getppid", "munlockall"}
	for seed := range testenv.Rounds(3, 300) {
		spec := &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Flags: []specs.LinuxSeccompFlag{"SECCOMP_FILTER_FLAG_TSYNC", specs.LinuxSeccompFlagSpecAllow}}
		rules := rapid.Custom(func(t *rapid.T) specs.LinuxSyscall { return drawRule(t, names, specs.ActErrno) }).
			Filter(func(r specs.LinuxSyscall) bool { return r.Args != nil })
		for i := range 8 {
			spec.Syscalls = append(spec.Syscalls, rules.Example(seed*8+i))
			if _, err := build(spec, nil); errors.Is(err, errors.ErrUnsupported) {
				spec.Syscalls = spec.Syscalls[:len(spec.Syscalls)-1]
			}
		}
		var list [][]uint64
		var want []string
		for i := range 100 {
			name, args := names[i%2], rapid.SliceOfN(anyValue, 6, 6).Example(seed*100+i)
			list = append(list, append([]uint64{numbers[name]}, args...))
			want = append(want, fmt.Sprint(append(matching(spec, name, strconv.IntSize, args), 0)[0]&0xffff))
		}
		text, err := json.Marshal(spec)
		must.NoError(t, err)
		_, out := run(t, procs.Spec{Argv: calls(list...), Sandbox: policyOf(Parse(text, nil))})
		must.Eq(t, strings.Join(want, " "), out, must.Sprint(string(text)))
	}
}

func TestKilledTaskReportsSIGSYS(t *testing.T) {
	policy := policyOf(Parse([]byte(allowBut(`{"names": ["munlockall"], "action": "SCMP_ACT_KILL_PROCESS"}`)), nil))
	exit, out := run(t, procs.Spec{Argv: calls([]uint64{unix.SYS_GETPPID}, []uint64{unix.SYS_MUNLOCKALL}), Sandbox: policy})
	must.Eq(t, "0", out)
	must.EqOp(t, unix.SIGSYS, exit.Signal)
}

var goarch32 = map[string]string{"amd64": "386", "386": "386", "arm64": "arm", "arm": "arm"}[runtime.GOARCH]

// program32 writes a 32-bit program that makes one call, and exits with its errno, or
// with 0. Guests have no compiler.
func program32(t *testing.T, number, arg uint32) []string {
	machine, flags := elf.EM_386, uint32(0)
	code := binary.LittleEndian.AppendUint32([]byte{0xb8}, number)   // mov eax, number
	code = binary.LittleEndian.AppendUint32(append(code, 0xbb), arg) // mov ebx, arg
	code = append(code, 0xcd, 0x80, 0xf7, 0xd8, 0x89, 0xc3)          // int 0x80; neg eax; mov ebx, eax
	code = append(code, 0xb8, 252, 0, 0, 0, 0xcd, 0x80)              // exit_group
	if goarch32 == "arm" {
		machine, flags = elf.EM_ARM, 5<<24 // EABI 5
		code, _ = binary.Append(nil, binary.LittleEndian, []uint32{
			0xe59f7010, 0xe59f0010, 0xef000000, // ldr r7, number; ldr r0, arg; svc 0
			0xe2600000, 0xe3a070f8, 0xef000000, // neg r0, r0; exit_group
			number, arg,
		})
	}
	const address, headers = 0x10000, 52 + 32
	size := uint32(headers + len(code))
	file, _ := binary.Append(nil, binary.LittleEndian, elf.Header32{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 1, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1,
		Entry: address + headers, Phoff: 52, Flags: flags, Ehsize: 52, Phentsize: 32, Phnum: 1,
	})
	file, _ = binary.Append(file, binary.LittleEndian, elf.Prog32{
		Type: uint32(elf.PT_LOAD), Vaddr: address, Filesz: size, Memsz: size, Flags: uint32(elf.PF_R | elf.PF_X), Align: address,
	})
	path := filepath.Join(t.TempDir(), "program32")
	must.NoError(t, os.WriteFile(path, append(file, code...), 0o755))
	return []string{path}
}

func need32Bits(t *testing.T) {
	const schedYield = 158 // on both
	if err := exec.Command(program32(t, schedYield, 0)[0]).Run(); errors.Is(err, unix.ENOEXEC) {
		t.Skip("this kernel runs no 32-bit programs")
	} else {
		must.NoError(t, err)
	}
}

func TestThirtyTwoBitEntry(t *testing.T) {
	need32Bits(t)
	type call struct {
		policy      *sandbox.Policy
		number, arg uint32
		errno       unix.Errno
	}
	deny, docker := policyOf(Deny("chown", "connect", "shmdt")), policyOf(Default(nil))
	const chown32, personality = 212, 136 // on both
	list := []call{
		{nil, chown32, 0, unix.EFAULT}, {deny, chown32, 0, unix.EPERM}, {docker, chown32, 0, unix.EFAULT},
		{deny, personality, 1, 0}, {docker, personality, 1, unix.EPERM}, {docker, personality, 8, 0},
	}
	if goarch32 == "386" {
		const socketcall, ipc = 102, 117
		list = append(list,
			call{deny, socketcall, 2, unix.EFAULT}, call{deny, socketcall, 3, unix.EPERM},
			call{nil, ipc, 1<<16 | 22, unix.EINVAL}, call{deny, ipc, 1<<16 | 22, unix.EPERM})
	}
	for i, c := range list {
		exit, _ := run(t, procs.Spec{Argv: program32(t, c.number, c.arg), Sandbox: c.policy})
		must.Eq(t, int(c.errno), exit.Code, must.Sprint("call ", i))
	}
	if strconv.IntSize == 64 {
		nativeOnly := policyOf(Parse([]byte(`{"defaultAction": "SCMP_ACT_ALLOW"}`), nil))
		exit, _ := run(t, procs.Spec{Argv: program32(t, personality, 0), Sandbox: nativeOnly})
		must.EqOp(t, unix.SIGSYS, exit.Signal)
	}
}

// The filter sees these calls even where the kernel would then refuse them.
func TestX32Entry(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("needs amd64")
	}
	const getppid, ptrace = 110, 521
	argv := calls([]uint64{x32Bit | getppid}, []uint64{x32Bit | ptrace, 9999})
	_, out := run(t, procs.Spec{Argv: argv, Sandbox: policyOf(Deny("getppid", "ptrace"))})
	must.Eq(t, "1 1", out)
	exit, _ := run(t, procs.Spec{Argv: argv, Sandbox: policyOf(Parse([]byte(`{"defaultAction": "SCMP_ACT_ALLOW"}`), nil))})
	must.EqOp(t, unix.SIGSYS, exit.Signal)
}

func TestExecInheritsTheFilterAfterRecover(t *testing.T) {
	ctx, dir := testenv.Context(t), filepath.Join(t.TempDir(), "task")
	task, err := procs.Start(ctx, procs.Spec{Argv: []string{"sleep", "600"}, StateDir: dir, Sandbox: policyOf(Default(nil))})
	must.NoError(t, err)
	defer func() { must.NoError(t, procs.Destroy(ctx, dir)) }()
	must.NoError(t, task.Close())

	task, err = procs.Recover(ctx, dir)
	must.NoError(t, err)
	defer task.Close()
	var out strings.Builder
	cmd, err := task.Exec(ctx, procs.Command{Argv: calls([]uint64{unix.SYS_UNSHARE, 0}, []uint64{unix.SYS_GETPPID}), Stdout: &out})
	must.NoError(t, err)
	defer cmd.Close()
	_, err = cmd.Wait(ctx)
	must.NoError(t, err)
	must.Eq(t, "1\n0\n", out.String())
}

func TestRealProgramsRunUnderTheDefault(t *testing.T) {
	const python = `import socket, subprocess, threading
a, b = socket.socketpair()
threading.Thread(target=a.send, args=[subprocess.check_output(["echo", "ok"])]).start()
print(b.recv(9).decode())`
	const goProgram = `package main; func main() { done := make(chan int); go close(done); <-done; println("ok") }`
	for name, c := range map[string]struct {
		needs string
		argv  []string
	}{
		"shell":  {"sh", []string{"mkdir d && echo ok >d/f && ls -l d >/dev/null && tar cf - d | gzip | gzip -d | tar xOf -"}},
		"Python": {"python3", []string{`python3 -c "$0"`, python}},
		"Go":     {"go", []string{`echo "$0" >main.go && go build main.go && ./main`, goProgram}},
		"Go 32":  {"go", []string{`echo "$0" >main.go && GOARCH=$1 go build main.go && ./main`, goProgram, goarch32}},
	} {
		if _, err := exec.LookPath(c.needs); err != nil {
			t.Logf("%s is left out: %v", name, err)
			continue
		}
		t.Run(name, func(t *testing.T) {
			if name == "Go 32" {
				need32Bits(t)
			}
			exit, out := run(t, procs.Spec{Argv: append([]string{"sh", "-c"}, c.argv...), Env: os.Environ(), Dir: t.TempDir(), Sandbox: policyOf(Default(nil))})
			must.Eq(t, "ok", out)
			must.Eq(t, 0, exit.Code)
		})
	}
}
