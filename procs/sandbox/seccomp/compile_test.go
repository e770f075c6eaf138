package seccomp

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/shoenig/test/must"
	"golang.org/x/net/bpf"
	"pgregory.net/rapid"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs/internal/cbpf"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// An entry is an entry point as the kernel's headers give it, with some of its calls.
type entry struct {
	arch         specs.Arch
	audit, base  uint32
	bits         int
	someNumbered map[string]uint32
}

var (
	amd64Entry = entry{specs.ArchX86_64, 0xc000003e, 0, 64, map[string]uint32{"read": 0, "write": 1, "ioctl": 16, "socket": 41, "newfstatat": 262, "clone3": 435, "mseal": 462}}
	x32Entry   = entry{specs.ArchX32, 0xc000003e, 1 << 30, 32, map[string]uint32{"read": 0, "write": 1, "ioctl": 514, "socket": 41, "newfstatat": 262, "clone3": 435, "mseal": 462}}
	i386Entry  = entry{specs.ArchX86, 0x40000003, 0, 32, map[string]uint32{"read": 3, "write": 4, "ioctl": 54, "socket": 359, "socketcall": 102, "chown32": 212, "clone3": 435, "mseal": 462}}
	arm64Entry = entry{specs.ArchAARCH64, 0xc00000b7, 0, 64, map[string]uint32{"read": 63, "write": 64, "ioctl": 29, "socket": 198, "newfstatat": 79, "clone3": 435, "mseal": 462}}
	armEntry   = entry{specs.ArchARM, 0x40000028, 0, 32, map[string]uint32{"read": 3, "write": 4, "ioctl": 54, "socket": 281, "chown32": 212, "set_tls": 0xf0005, "clone3": 435, "mseal": 462}}

	entries = map[string][]entry{
		"amd64": {amd64Entry, x32Entry, i386Entry}, "386": {i386Entry, amd64Entry, x32Entry},
		"arm64": {arm64Entry, armEntry}, "arm": {armEntry, arm64Entry},
	}

	someNames = []string{"read", "write", "ioctl", "socket", "socketcall", "newfstatat", "chown32", "set_tls", "clone3", "mseal"}
)

// A machine runs a program on an interpreter that is not ours.
type machine func(e entry, number uint32, args ...uint64) uint32

func newMachine(t must.T, program cbpf.Program) machine {
	_, err := cbpf.Decode(program.Encode())
	must.NoError(t, err)
	var code []bpf.Instruction
	for _, in := range program {
		code = append(code, bpf.RawInstruction{Op: in.Op, Jt: in.IfTrue, Jf: in.IfFalse, K: in.K}.Disassemble())
	}
	vm, err := bpf.NewVM(code)
	must.NoError(t, err)
	return func(e entry, number uint32, args ...uint64) uint32 {
		words := [16]uint32{e.base + number, e.audit}
		for i, arg := range args {
			words[4+2*i], words[5+2*i] = uint32(arg), uint32(arg>>32)
		}
		data, _ := binary.Append(nil, binary.BigEndian, words) // as the interpreter loads them
		result, err := vm.Run(data)
		must.NoError(t, err)
		return uint32(result)
	}
}

const (
	allowed = 0x7fff0000
	killed  = 0x80000000
	failed  = 0x00050000 // with the errno
)

func returned(action specs.LinuxSeccompAction, errnoRet *uint) uint32 {
	if errnoRet == nil {
		errnoRet = new(uint(1))
	}
	return map[specs.LinuxSeccompAction]uint32{
		specs.ActAllow: allowed, specs.ActLog: 0x7ffc0000, specs.ActTrap: 0x30000, specs.ActKill: 0, specs.ActKillProcess: killed,
		specs.ActErrno: failed | uint32(*errnoRet), specs.ActTrace: 0x7ff00000 | uint32(*errnoRet),
	}[action]
}

// matching returns what each rule that matches a call returns, by reading the profile.
func matching(spec *specs.LinuxSeccomp, name string, bits int, args []uint64) (results []uint32) {
	for _, r := range spec.Syscalls {
		matches := slices.Contains(r.Names, name)
		for _, c := range r.Args {
			cut := uint64(math.MaxUint64) >> (64 - bits)
			arg, value := args[c.Index]&cut, c.Value&cut
			matches = matches && map[specs.LinuxSeccompOperator]bool{
				specs.OpEqualTo: arg == value, specs.OpNotEqual: arg != value, specs.OpMaskedEqual: arg&value == c.ValueTwo&value,
				specs.OpLessThan: arg < value, specs.OpLessEqual: arg <= value, specs.OpGreaterThan: arg > value, specs.OpGreaterEqual: arg >= value,
			}[c.Op]
		}
		if matches {
			results = append(results, returned(r.Action, r.ErrnoRet))
		}
	}
	return results
}

// evaluate returns what the documentation says may happen to a call: one result, unless
// the profile is ambiguous.
func evaluate(spec *specs.LinuxSeccomp, e entry, name string, args []uint64) []uint32 {
	results := matching(spec, name, e.bits, args)
	newest := uint32(423)
	for _, r := range spec.Syscalls {
		if name == "socketcall" && uint32(args[0]) == 1 && results == nil && r.Args == nil && slices.Contains(r.Names, "socket") {
			results = append(results, returned(r.Action, r.ErrnoRet))
		}
		for _, named := range r.Names {
			if number := e.someNumbered[named]; number < 512 {
				newest = max(newest, number)
			}
		}
	}
	switch number := e.someNumbered[name]; {
	case results != nil:
		return slices.Compact(results)
	case spec.DefaultAction == specs.ActErrno && number > newest && number < 512:
		return []uint32{failed | 38}
	}
	return []uint32{returned(spec.DefaultAction, spec.DefaultErrnoRet)}
}

var (
	// Few values, and close together, so that comparisons often go either way.
	anyHalf  = rapid.SampledFrom([]uint64{0, 1, 2, 3, 1 << 31, math.MaxUint32 - 1, math.MaxUint32})
	anyValue = rapid.Custom(func(t *rapid.T) uint64 {
		return rapid.OneOf(rapid.Just(uint64(0)), anyHalf).Draw(t, "high")<<32 | anyHalf.Draw(t, "low")
	})
	anyOp = rapid.SampledFrom([]specs.LinuxSeccompOperator{
		specs.OpEqualTo, specs.OpMaskedEqual, specs.OpNotEqual, specs.OpLessThan, specs.OpLessEqual, specs.OpGreaterThan, specs.OpGreaterEqual,
	})
	anyArg = rapid.Custom(func(t *rapid.T) specs.LinuxSeccompArg {
		return specs.LinuxSeccompArg{Index: rapid.UintRange(0, 5).Draw(t, "index"), Op: anyOp.Draw(t, "op"), Value: anyValue.Draw(t, "value"), ValueTwo: anyValue.Draw(t, "two")}
	})
	anyArgs   = rapid.SliceOfNDistinct(anyArg, 0, 3, func(a specs.LinuxSeccompArg) uint { return a.Index })
	anyAction = rapid.SampledFrom([]specs.LinuxSeccompAction{specs.ActErrno, specs.ActAllow, specs.ActLog, specs.ActTrap, specs.ActTrace, specs.ActKill, specs.ActKillProcess})
)

// drawRule draws a rule for one of names.
func drawRule(t *rapid.T, names []string, action specs.LinuxSeccompAction) specs.LinuxSyscall {
	r := specs.LinuxSyscall{Names: []string{rapid.SampledFrom(names).Draw(t, "name")}, Action: action}
	r.Args = append(r.Args, anyArgs.Draw(t, "args")...)
	if action == specs.ActErrno {
		r.ErrnoRet = rapid.Ptr(rapid.UintRange(100, 102), true).Draw(t, "errno")
	}
	return r
}

func TestProgramAgreesWithTheProfile(t *testing.T) {
	var tried, accepted int
	rapid.Check(t, func(t *rapid.T) {
		goarch := rapid.SampledFrom([]string{"amd64", "arm64", "386", "arm"}).Draw(t, "goarch")
		spec := &specs.LinuxSeccomp{
			DefaultAction: anyAction.Draw(t, "default"),
			Architectures: rapid.SliceOfN(rapid.SampledFrom([]specs.Arch{specs.ArchX86, specs.ArchX32, specs.ArchARM, specs.ArchX86_64, specs.ArchAARCH64, specs.ArchS390}), 0, 6).Draw(t, "arches"),
		}
		program, err := compile(spec, goarch)
		must.NoError(t, err)
		// Rules that are refused are taken out again, so that profiles grow large.
		for range rapid.IntRange(0, 12).Draw(t, "rules") {
			spec.Syscalls = append(spec.Syscalls, drawRule(t, someNames, anyAction.Draw(t, "action")))
			tried++
			if next, err := compile(spec, goarch); errors.Is(err, errors.ErrUnsupported) {
				spec.Syscalls = spec.Syscalls[:len(spec.Syscalls)-1]
			} else {
				must.NoError(t, err)
				program, accepted = next, accepted+1
			}
		}
		run := newMachine(t, program)
		must.Eq(t, killed, run(entry{audit: 0x80000016}, 1)) // s390x
		for range 10 {
			args := rapid.SliceOfN(anyValue, 6, 6).Draw(t, "call")
			for i, e := range entries[goarch] {
				for name, number := range e.someNumbered {
					want := []uint32{killed}
					if i == 0 || slices.Contains(spec.Architectures, e.arch) {
						want = evaluate(spec, e, name, args)
					}
					got := run(e, number, args...)
					if !slices.Equal(want, []uint32{got}) || program.Allows(e.audit, e.base+number) && !cbpf.Action(got).Runs() {
						t.Fatalf("%s%#x on %s returns %#x, want %#x", name, args, e.arch, got, want)
					}
				}
			}
		}
	})
	must.Greater(t, tried/2, accepted)
}

func TestConditionsOverlapExactlyWhenAValueMeetsBoth(t *testing.T) {
	// Arguments of four bits can all be tried.
	var all []condition
	for value := range uint64(16) {
		for op := range comparisons {
			all = append(all, condition{0, op, 15, value})
		}
		for mask := range uint64(15) {
			if value&^mask == 0 {
				all = append(all, condition{0, specs.OpEqualTo, mask, value})
			}
		}
	}
	for _, c := range all {
		for _, d := range all {
			want := false
			for arg := range uint64(16) {
				want = want || c.holds(arg) && d.holds(arg)
			}
			if c.overlaps(d) != want {
				t.Fatalf("%v and %v: want %v", c, d, want)
			}
		}
	}
}

func TestLongProgramsJumpFar(t *testing.T) {
	spec := &specs.LinuxSeccomp{DefaultAction: specs.ActTrap, Architectures: []specs.Arch{specs.ArchX86, specs.ArchX32}}
	add := func(name string, value uint) {
		spec.Syscalls = append(spec.Syscalls, specs.LinuxSyscall{
			Names: []string{name}, Action: specs.ActErrno, ErrnoRet: &value, Args: []specs.LinuxSeccompArg{{Index: 1, Op: specs.OpEqualTo, Value: uint64(value)}},
		})
	}
	// Each length of the first call's code is tried around the 255 that a comparison can skip.
	for n := range uint(90) {
		add("read", n)
		add("ioctl", n+100)
		program, err := compile(spec, "amd64")
		must.NoError(t, err)
		run := newMachine(t, program)
		for _, e := range entries["amd64"] {
			must.Eq(t, failed|uint32(n), run(e, e.someNumbered["read"], 0, uint64(n)))
			must.Eq(t, failed|uint32(n+100), run(e, e.someNumbered["ioctl"], 0, uint64(n+100)))
			must.Eq(t, 0x30000, run(e, e.someNumbered["ioctl"], 0, uint64(n)))
			must.Eq(t, 0x30000, run(e, e.someNumbered["write"]))
		}
	}
	for n := range uint(300) {
		add("write", n)
	}
	_, err := compile(spec, "amd64")
	must.ErrorIs(t, err, errTooLong)
}

func TestDenyCoversEveryFormOfACall(t *testing.T) {
	spec, err := denyProfile([]string{"chown", "umount", "clock_settime", "ptrace", "connect", "shmat", "getdents", "newfstatat", "listns"})
	must.NoError(t, err)
	for goarch, denied := range map[string]map[*entry][]uint32{
		"amd64": {
			&amd64Entry: {30, 42, 78, 92, 101, 166, 227, 262, 470},
			&x32Entry:   {30, 42, 78, 92, 101, 166, 227, 262, 470, 521},
			&i386Entry:  {22, 26, 52, 89, 141, 182, 212, 264, 300, 362, 397, 404, 470},
		},
		"arm64": {
			&arm64Entry: {39, 79, 112, 117, 196, 203, 470},
			&armEntry:   {26, 52, 141, 182, 212, 262, 283, 305, 327, 404, 470},
		},
	} {
		program, err := compile(spec, goarch)
		must.NoError(t, err)
		run := newMachine(t, program)
		for e, want := range denied {
			var got []uint32
			for number := range uint32(600) {
				if result := run(*e, number); result != allowed {
					must.Eq(t, failed|1, result)
					got = append(got, number)
				}
			}
			must.Eq(t, want, got, must.Sprint(e.arch))
		}
		if goarch == "amd64" {
			const socketcall, ipc = 102, 117
			must.Eq(t, failed|1, run(i386Entry, socketcall, 3))
			must.Eq(t, failed|1, run(i386Entry, socketcall, 1<<32|3)) // from a 64-bit process
			must.Eq(t, allowed, run(i386Entry, socketcall, 2))
			must.Eq(t, failed|1, run(i386Entry, ipc, 2<<16|21)) // with a version
			must.Eq(t, allowed, run(i386Entry, ipc, 22))
		}
	}
}

func TestEveryNameInOurListsIsACall(t *testing.T) {
	for narrow, wide := range irregularForms {
		must.True(t, known(narrow) && known(wide), must.Sprint(narrow))
	}
	for _, m := range multiplexers {
		for _, name := range m.calls {
			must.True(t, name == "" || known(name), must.Sprint(name))
		}
	}
}

func TestTracerMaySkipACallWithoutX32(t *testing.T) {
	program, err := compile(&specs.LinuxSeccomp{DefaultAction: specs.ActAllow}, "amd64")
	must.NoError(t, err)
	run := newMachine(t, program)
	must.Eq(t, killed, run(x32Entry, 0))
	must.Eq(t, allowed, run(amd64Entry, math.MaxUint32))
}

func TestOtherArchitecturesAreUnsupported(t *testing.T) {
	_, err := compile(&specs.LinuxSeccomp{DefaultAction: specs.ActAllow}, "s390x")
	must.ErrorIs(t, err, errors.ErrUnsupported)
}
