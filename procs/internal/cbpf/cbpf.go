// Package cbpf stores and inspects the classic BPF programs that seccomp runs.
package cbpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// MaxInstructions is the kernel's limit on a program.
const MaxInstructions = 4096

// An Instruction is the kernel's struct sock_filter.
type Instruction struct {
	Op              uint16
	IfTrue, IfFalse uint8 // how many instructions a comparison skips
	K               uint32
}

// The operations that a program may use. K is the operand of each.
const (
	OpLoad         = 0x20
	OpAnd          = 0x54
	OpJump         = 0x05
	OpIfEqual      = 0x15
	OpIfGreater    = 0x25
	OpIfAtLeast    = 0x35
	OpIfAnyBitsSet = 0x45
	OpReturn       = 0x06
)

// The layout of struct seccomp_data, which a program loads from.
const (
	NumberOffset = 0
	ArchOffset   = 4
	ArgsOffset   = 16 // six of eight bytes each
	dataSize     = 64
)

// An Action is what a program returns. Errno and Trace carry a number in the low 16 bits.
type Action uint32

// The actions of seccomp(2).
const (
	KillProcess Action = 0x80000000
	KillThread  Action = 0x00000000
	Trap        Action = 0x00030000
	Errno       Action = 0x00050000
	Trace       Action = 0x7ff00000
	Log         Action = 0x7ffc0000
	Allow       Action = 0x7fff0000
)

// Runs reports whether the kernel goes on to make the call.
func (a Action) Runs() bool { return a&^0xffff == Allow || a&^0xffff == Log }

// A Program is a list of instructions.
type Program []Instruction

// Encode returns the stored form: each instruction in eight bytes, little-endian.
func (p Program) Encode() []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, p) // cannot fail for this type
	return data
}

// Decode undoes Encode, and refuses a program that the kernel or this package could
// not run.
func Decode(data []byte) (Program, error) {
	if len(data) == 0 || len(data)%8 != 0 || len(data) > 8*MaxInstructions {
		return nil, fmt.Errorf("%d bytes are not 1 to %d instructions of 8 bytes", len(data), MaxInstructions)
	}
	p := make(Program, len(data)/8)
	if _, err := binary.Decode(data, binary.LittleEndian, p); err != nil {
		return nil, err
	}
	for i, in := range p {
		if err := in.check(len(p) - i - 1); err != nil {
			return nil, fmt.Errorf("instruction %d: %w", i, err)
		}
	}
	return p, nil
}

// check is told how many instructions follow this one.
func (in Instruction) check(following int) error {
	var skip uint32
	switch in.Op {
	case OpReturn:
		return nil
	case OpAnd:
	case OpLoad:
		if in.K >= dataSize || in.K%4 != 0 {
			return fmt.Errorf("seccomp has no word at offset %d", in.K)
		}
	case OpJump:
		skip = in.K
	case OpIfEqual, OpIfGreater, OpIfAtLeast, OpIfAnyBitsSet:
		skip = uint32(max(in.IfTrue, in.IfFalse))
	default:
		return fmt.Errorf("operation %#x is not supported", in.Op)
	}
	if skip >= uint32(following) {
		return errors.New("it leads past the end")
	}
	return nil
}

// KillsThreads reports whether the program may end a thread and leave its process running.
func (p Program) KillsThreads() bool {
	return slices.ContainsFunc(p, func(in Instruction) bool { return in.Op == OpReturn && Action(in.K)&^0xffff == KillThread })
}

// Allows reports whether a decoded program lets a system call run, whatever its
// arguments. Arch is an AUDIT_ARCH value.
func (p Program) Allows(arch, number uint32) bool {
	// A comparison of an argument may go either way. Jumps only go forward, so one
	// pass finds every place where such a comparison can lead.
	starts := make([]bool, len(p))
	starts[0] = true
	for i := range p {
		if starts[i] && !p.follow(i, arch, number, starts) {
			return false
		}
	}
	return true
}

// follow runs the program from instruction i, with an unknown value loaded, up to a
// return or a comparison of an unknown value, whose two targets it adds to starts.
// It returns false if the call is denied.
func (p Program) follow(i int, arch, number uint32, starts []bool) bool {
	var value uint32
	for known := false; ; i++ {
		switch in := p[i]; in.Op {
		case OpReturn:
			return Action(in.K).Runs()
		case OpLoad:
			if value, known = number, in.K == NumberOffset; in.K == ArchOffset {
				value, known = arch, true
			}
		case OpAnd:
			value &= in.K
		case OpJump:
			i += int(in.K)
		default:
			switch {
			case !known:
				starts[i+1+int(in.IfTrue)], starts[i+1+int(in.IfFalse)] = true, true
				return true
			case in.holds(value):
				i += int(in.IfTrue)
			default:
				i += int(in.IfFalse)
			}
		}
	}
}

func (in Instruction) holds(value uint32) bool {
	switch in.Op {
	case OpIfEqual:
		return value == in.K
	case OpIfGreater:
		return value > in.K
	case OpIfAtLeast:
		return value >= in.K
	}
	return value&in.K != 0
}
