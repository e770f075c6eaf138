package cbpf

import (
	"slices"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var allow, deny = Instruction{Op: OpReturn, K: uint32(Allow)}, Instruction{Op: OpReturn, K: uint32(Errno | 1)}

func TestDecodeRefuses(t *testing.T) {
	for name, data := range map[string][]byte{
		"nothing":             nil,
		"half an instruction": Program{allow}.Encode()[:4],
		"too many":            slices.Repeat(Program{allow}, MaxInstructions+1).Encode(),
		"no return":           Program{{Op: OpLoad}}.Encode(),
		"load past the data":  Program{{Op: OpLoad, K: 64}, allow}.Encode(),
		"unaligned load":      Program{{Op: OpLoad, K: 2}, allow}.Encode(),
		"jump past the end":   Program{{Op: OpJump, K: 1}, allow}.Encode(),
		"jump backwards":      Program{{Op: OpJump, K: 1<<32 - 1}, allow}.Encode(),
		"branch past the end": Program{{Op: OpIfEqual, IfFalse: 1}, allow}.Encode(),
		"computed result":     Program{{Op: 0x16}, allow}.Encode(),
	} {
		_, err := Decode(data)
		must.Error(t, err, must.Sprint(name))
	}
}

func TestAllowsTriesEveryArgument(t *testing.T) {
	// On architecture 7, calls 0 to 3 run, and the odd ones above depend on an argument.
	p := Program{
		{Op: OpLoad, K: ArchOffset}, {Op: OpIfEqual, K: 7, IfFalse: 6},
		{Op: OpLoad, K: NumberOffset}, {Op: OpIfGreater, K: 3, IfFalse: 3}, {Op: OpIfAnyBitsSet, K: 1, IfFalse: 2},
		{Op: OpLoad, K: ArgsOffset}, {Op: OpIfEqual, K: 99, IfTrue: 1},
		allow, deny,
	}
	for number, want := range []bool{true, true, true, true, true, false, true, false} {
		must.Eq(t, want, p.Allows(7, uint32(number)), must.Sprint(number))
		must.False(t, p.Allows(8, uint32(number)))
	}
	p[8].K = uint32(Log)
	must.True(t, p.Allows(7, 5))
}

func FuzzDecode(f *testing.F) {
	f.Add(Program{{Op: OpLoad}, {Op: OpAnd, K: 1}, {Op: OpIfAtLeast, K: 1, IfTrue: 1}, {Op: OpJump, K: 1}, allow, deny}.Encode(), uint32(1))
	f.Fuzz(func(t *testing.T, data []byte, number uint32) {
		p, err := Decode(data)
		if err != nil {
			return
		}
		must.Eq(t, data, p.Encode())
		if p.Allows(0, number) {
			must.True(t, slices.ContainsFunc(p, func(in Instruction) bool { return in.Op == OpReturn && Action(in.K).Runs() }))
		}
	})
}
