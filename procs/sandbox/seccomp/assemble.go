package seccomp

import (
	"math"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/corral/corral/procs/internal/cbpf"
)

// The assembler of go-seccomp-bpf cannot compile Docker's profiles: its programs cover only
// the caller's own entry point, where a profile also has rules for i386, x32 or arm, and it
// has no SCMP_CMP_MASKED_EQ, which the default profile needs for clone. x/net/bpf encodes
// single instructions but lays out no jumps, which is the work done here; the tests use its
// virtual machine to check the result.
//
// Each piece of code here jumps only within itself or to its end, so pieces are joined
// by concatenation, with no labels to resolve.

// A section is all the numbers of one architecture, in order, from 0.
type section struct {
	audit uint32
	spans []span
}

// A span is the numbers from first up to the next span, and the code that decides on them.
type span struct {
	first uint32
	code  cbpf.Program
}

// assemble returns a whole program. It kills a process of any other architecture.
func assemble(sections []section) cbpf.Program {
	code := ret(cbpf.KillProcess)
	for _, s := range slices.Backward(sections) {
		code = branch(cbpf.OpIfEqual, s.audit, slices.Concat(load(cbpf.NumberOffset), search(s.spans)), code)
	}
	return slices.Concat(load(cbpf.ArchOffset), code)
}

// search finds the span of the loaded number by bisection.
func search(spans []span) cbpf.Program {
	if len(spans) == 1 {
		return spans[0].code
	}
	half := len(spans) / 2
	return branch(cbpf.OpIfAtLeast, spans[half].first, search(spans[half:]), search(spans[:half]))
}

// branch compares the loaded word with k, and runs one of two pieces that both return.
func branch(op uint16, k uint32, ifTrue, ifFalse cbpf.Program) cbpf.Program {
	test := cbpf.Program{{Op: op, K: k, IfTrue: uint8(len(ifFalse))}}
	if len(ifFalse) > math.MaxUint8 { // too far for a comparison
		test = cbpf.Program{{Op: op, K: k, IfFalse: 1}, {Op: cbpf.OpJump, K: uint32(len(ifFalse))}}
	}
	return slices.Concat(test, ifFalse, ifTrue)
}

// decide returns the action of the first rule that matches, or else the fallback.
func decide(rules []rule, fallback cbpf.Action, wide bool) (code cbpf.Program) {
	for _, r := range rules {
		rest := ret(r.action)
		if r.unconditional() {
			return append(code, rest...)
		}
		for _, c := range slices.Backward(r.conditions) {
			rest = append(c.assemble(wide, uint8(len(rest))), rest...) // a rule has at most 37 instructions
		}
		code = append(code, rest...)
	}
	return append(code, ret(fallback)...)
}

// comparisons has the instruction for each operator, and whether it tests the opposite.
var comparisons = map[specs.LinuxSeccompOperator]struct {
	op      uint16
	negated bool
}{
	specs.OpEqualTo: {cbpf.OpIfEqual, false}, specs.OpNotEqual: {cbpf.OpIfEqual, true},
	specs.OpGreaterThan: {cbpf.OpIfGreater, false}, specs.OpLessEqual: {cbpf.OpIfGreater, true},
	specs.OpGreaterEqual: {cbpf.OpIfAtLeast, false}, specs.OpLessThan: {cbpf.OpIfAtLeast, true},
}

// assemble returns code that goes on if c holds, and otherwise skips that many
// instructions after its end.
func (c condition) assemble(wide bool, skip uint8) cbpf.Program {
	test := comparisons[c.op]
	yes, no := uint8(0), skip
	if test.negated {
		yes, no = no, yes
	}
	offset := cbpf.ArgsOffset + 8*c.index // of the low half: every supported architecture is little-endian
	low := append(loadMasked(offset, uint32(c.mask)), cbpf.Instruction{Op: test.op, K: uint32(c.value), IfTrue: yes, IfFalse: no})
	if !wide {
		return low
	}
	// The high halves decide, unless they are equal.
	high, k, past := loadMasked(offset+4, uint32(c.mask>>32)), uint32(c.value>>32), uint8(len(low))
	if test.op != cbpf.OpIfEqual {
		high = append(high, cbpf.Instruction{Op: cbpf.OpIfGreater, K: k, IfTrue: 1 + past + yes})
	}
	high = append(high, cbpf.Instruction{Op: cbpf.OpIfEqual, K: k, IfFalse: past + no})
	return append(high, low...)
}

func ret(action cbpf.Action) cbpf.Program {
	return cbpf.Program{{Op: cbpf.OpReturn, K: uint32(action)}}
}

func load(offset uint32) cbpf.Program { return cbpf.Program{{Op: cbpf.OpLoad, K: offset}} }

func loadMasked(offset, mask uint32) cbpf.Program {
	if mask == math.MaxUint32 {
		return load(offset)
	}
	return append(load(offset), cbpf.Instruction{Op: cbpf.OpAnd, K: mask})
}
