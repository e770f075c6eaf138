package seccomp

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/internal/cbpf"
)

// These are the numbers on x86 and ARM.
const eperm, enosys = 1, 38

// unsupportedf describes a profile that is well formed, but cannot be enforced exactly.
func unsupportedf(format string, args ...any) error {
	return errs.Mark(fmt.Errorf(format, args...), errors.ErrUnsupported)
}

// A rule gives an action to a call whose arguments meet all its conditions.
type rule struct {
	conditions []condition // at most one for each argument
	action     cbpf.Action
}

// A condition compares the masked bits of an argument with a value.
type condition struct {
	index       uint32
	op          specs.LinuxSeccompOperator // never OpMaskedEqual
	mask, value uint64                     // the mask has every bit, unless op is OpEqualTo
}

var actions = map[specs.LinuxSeccompAction]cbpf.Action{
	specs.ActAllow: cbpf.Allow, specs.ActLog: cbpf.Log, specs.ActTrace: cbpf.Trace, specs.ActErrno: cbpf.Errno, specs.ActTrap: cbpf.Trap,
	specs.ActKill: cbpf.KillThread, specs.ActKillThread: cbpf.KillThread, specs.ActKillProcess: cbpf.KillProcess,
}

// maxErrnoRet has the actions that carry a number, and the largest that the kernel passes on.
var maxErrnoRet = map[cbpf.Action]uint{cbpf.Errno: 4095, cbpf.Trace: 0xffff}

func parseAction(name specs.LinuxSeccompAction, errnoRet *uint) (cbpf.Action, error) {
	action, ok := actions[name]
	limit, numbered := maxErrnoRet[action]
	switch {
	case name == specs.ActNotify:
		return 0, unsupportedf("%s needs a listener, which is not supported", name)
	case !ok:
		return 0, errs.Invalidf("unknown action %.40q", name)
	case errnoRet == nil && numbered:
		return action | eperm, nil
	case errnoRet == nil:
		return action, nil
	case !numbered:
		return 0, errs.Invalidf("%s takes no errnoRet", name)
	case *errnoRet > limit:
		return 0, errs.Invalidf("errnoRet %d is more than %d", *errnoRet, limit)
	}
	return action | cbpf.Action(*errnoRet), nil
}

func parseFlags(spec *specs.LinuxSeccomp) (flags uint32, err error) {
	if spec.ListenerPath != "" || spec.ListenerMetadata != "" {
		return 0, unsupportedf("a listener is not supported")
	}
	for _, name := range spec.Flags {
		switch name {
		case specs.LinuxSeccompFlagLog:
			flags |= cbpf.FlagLog
		case specs.LinuxSeccompFlagSpecAllow:
			flags |= cbpf.FlagSpecAllow
		case "SECCOMP_FILTER_FLAG_TSYNC": // a program begins with one thread
		case specs.LinuxSeccompFlagWaitKillableRecv:
			return 0, unsupportedf("%s needs a listener, which is not supported", name)
		default:
			return 0, errs.Invalidf("unknown flag %.60q", name)
		}
	}
	return flags, nil
}

func parseRule(call specs.LinuxSyscall) (r rule, err error) {
	if r.action, err = parseAction(call.Action, call.ErrnoRet); err != nil {
		return r, err
	}
	for _, arg := range call.Args {
		if arg.Index > 5 {
			return r, errs.Invalidf("argument %d is not one of 0 to 5", arg.Index)
		}
		c := condition{uint32(arg.Index), arg.Op, math.MaxUint64, arg.Value}
		switch arg.Op {
		case specs.OpMaskedEqual:
			c.op, c.mask, c.value = specs.OpEqualTo, arg.Value, arg.ValueTwo&arg.Value
		case specs.OpEqualTo, specs.OpNotEqual, specs.OpLessThan, specs.OpLessEqual, specs.OpGreaterThan, specs.OpGreaterEqual:
		default:
			return r, errs.Invalidf("unknown comparison %.40q", arg.Op)
		}
		if slices.ContainsFunc(r.conditions, func(other condition) bool { return other.index == c.index }) {
			return r, unsupportedf(`argument %d is compared twice, which may mean "and" or "or": write a rule for each case`, c.index)
		}
		r.conditions = append(r.conditions, c)
	}
	return r, nil
}

func (r rule) unconditional() bool { return len(r.conditions) == 0 }

func (r rule) equal(other rule) bool {
	return r.action == other.action && slices.Equal(r.conditions, other.conditions)
}

// narrow returns the rule for 32-bit arguments. A negative value stays that number.
func (r rule) narrow() (rule, error) {
	r.conditions = slices.Clone(r.conditions)
	for i, c := range r.conditions {
		if c.value > math.MaxUint32 && c.value != uint64(int32(c.value))&c.mask {
			return r, unsupportedf("%#x does not fit in a 32-bit argument", c.value)
		}
		r.conditions[i].mask, r.conditions[i].value = c.mask&math.MaxUint32, c.value&math.MaxUint32
	}
	return r, nil
}

// overlaps reports whether one call can match both rules.
func (r rule) overlaps(other rule) bool {
	for _, c := range r.conditions {
		for _, d := range other.conditions {
			if c.index == d.index && !c.overlaps(d) {
				return false
			}
		}
	}
	return true
}

// overlaps reports whether an argument can meet both conditions. If any can, one of the
// least or greatest that meet either does, or else the union of two masked values.
func (c condition) overlaps(d condition) bool {
	return slices.ContainsFunc([]uint64{
		0, math.MaxUint64, c.value | d.value,
		c.value - 1, c.value, c.value + 1, c.value | ^c.mask,
		d.value - 1, d.value, d.value + 1, d.value | ^d.mask,
	}, func(arg uint64) bool { return c.holds(arg) && d.holds(arg) })
}

func (c condition) holds(arg uint64) bool {
	switch arg &= c.mask; c.op {
	case specs.OpEqualTo:
		return arg == c.value
	case specs.OpNotEqual:
		return arg != c.value
	case specs.OpLessThan:
		return arg < c.value
	case specs.OpLessEqual:
		return arg <= c.value
	case specs.OpGreaterThan:
		return arg > c.value
	}
	return arg >= c.value
}

// coveredBy reports whether r is sure to match when c, a test for equality, holds.
func (c condition) coveredBy(r rule) bool {
	return !slices.ContainsFunc(r.conditions, func(d condition) bool {
		return d.index != c.index || d.mask&^c.mask != 0 || !d.holds(c.value)
	})
}
