package seccomp

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/internal/cbpf"
)

var errTooLong = unsupportedf("it needs more than the kernel's %d instructions", cbpf.MaxInstructions)

// A profile is the checked rules for one host and task.
type profile struct {
	fallback cbpf.Action
	rules    map[string][]rule // by the name of the call
}

// compile turns a profile into a program for the entry points of a GOARCH.
func compile(spec *specs.LinuxSeccomp, goarch string) (cbpf.Program, error) {
	entries := abis()[goarch]
	if entries == nil {
		return nil, unsupportedf("the system calls of %s are not known", goarch)
	}
	p, err := newProfile(spec)
	if err != nil {
		return nil, err
	}
	var sections []section
	for i, a := range entries {
		spans := []span{{first: a.base, code: ret(cbpf.KillProcess)}}
		if i == 0 || slices.Contains(spec.Architectures, a.arch) {
			if spans, err = p.spans(a); err != nil {
				return nil, err
			}
		}
		if a.base == 0 {
			sections = append(sections, section{a.audit, spans})
			continue
		}
		// x32 takes its numbers out of those of x86-64. The negative ones stay, among
		// them the -1 with which a tracer skips a call.
		amd64 := &sections[len(sections)-1]
		negative := span{2 * x32Bit, amd64.spans[len(amd64.spans)-1].code}
		amd64.spans = slices.Concat(amd64.spans, spans, []span{negative})
	}
	program := assemble(sections)
	if len(program) > cbpf.MaxInstructions {
		return nil, errTooLong
	}
	return program, nil
}

// architectures are all that a profile may name, each after "SCMP_ARCH_".
var architectures = strings.Fields(`X86 X86_64 X32 ARM AARCH64 LOONGARCH64 M68K MIPS MIPS64 MIPS64N32 MIPSEL MIPSEL64
	MIPSEL64N32 PARISC PARISC64 PPC PPC64 PPC64LE RISCV64 S390 S390X SH SHEB`)

func newProfile(spec *specs.LinuxSeccomp) (p *profile, err error) {
	for _, arch := range spec.Architectures {
		if name, ok := strings.CutPrefix(string(arch), "SCMP_ARCH_"); !ok || !slices.Contains(architectures, name) {
			return nil, errs.Invalidf("unknown architecture %.40q", arch)
		}
	}
	p = &profile{rules: make(map[string][]rule)}
	if p.fallback, err = parseAction(spec.DefaultAction, spec.DefaultErrnoRet); err != nil {
		return nil, fmt.Errorf("defaultAction: %w", err)
	}
	conditional := 0
	for _, call := range spec.Syscalls {
		if len(call.Names) == 0 {
			return nil, errs.Invalidf("a rule names no system call")
		}
		r, err := parseRule(call)
		if err != nil {
			return nil, fmt.Errorf("rule for %.40q: %w", call.Names[0], err)
		}
		for _, name := range call.Names {
			switch {
			case !known(name) && p.leaks(r):
				return nil, unsupportedf("unknown system call %.40q cannot be denied", name)
			case !known(name), slices.ContainsFunc(p.rules[name], r.equal):
				continue
			case len(r.conditions) > 0:
				if conditional++; conditional > cbpf.MaxInstructions { // which bounds the work that follows
					return nil, errTooLong
				}
			case slices.ContainsFunc(p.rules[name], rule.unconditional):
				return nil, conflict(name)
			}
			p.rules[name] = append(p.rules[name], r)
		}
	}
	return p, nil
}

func conflict(name string) error {
	return unsupportedf("two rules with different actions can match one call of %s", name)
}

// leaks reports whether a call that r denies would run without r.
func (p *profile) leaks(r rule) bool { return p.fallback.Runs() && !r.action.Runs() }

// spans says what happens to every number of an entry point.
func (p *profile) spans(a *abi) ([]span, error) {
	code := make(map[uint32]cbpf.Program)
	newest := uint32(firstShared - 1)
	for _, name := range slices.Sorted(maps.Keys(a.numbers)) { // so that the error is always the same
		rules, err := p.rulesOn(a, name)
		if err != nil {
			return nil, err
		}
		for _, number := range a.numbers[name] {
			if rules != nil || number > lastShared {
				code[number] = decide(rules, p.fallback, a.wide)
			}
			if rules != nil && number <= lastShared {
				newest = max(newest, number)
			}
		}
	}
	edges := []uint32{0, newest + 1}
	for number := range code {
		edges = append(edges, number, number+1)
	}
	slices.Sort(edges)
	var spans []span
	for _, number := range edges {
		next, ok := code[number]
		if !ok && number > newest && p.fallback&^0xffff == cbpf.Errno {
			next = ret(cbpf.Errno | enosys)
		} else if !ok {
			next = ret(p.fallback)
		}
		if spans == nil || !slices.Equal(next, spans[len(spans)-1].code) {
			spans = append(spans, span{a.base + number, next})
		}
	}
	return spans, nil
}

// rulesOn returns the rules for a call on an entry point. The first that matches counts.
func (p *profile) rulesOn(a *abi, name string) (rules []rule, err error) {
	for _, r := range p.rules[name] {
		if !a.wide {
			if r, err = r.narrow(); err != nil {
				return nil, fmt.Errorf("rule for %q on %s: %w", name, a.arch, err)
			}
		}
		if slices.ContainsFunc(rules, func(other rule) bool { return other.action != r.action && other.overlaps(r) }) {
			return nil, conflict(name)
		}
		rules = append(rules, r)
	}
	if i := slices.IndexFunc(rules, rule.unconditional); i >= 0 {
		return rules[i : i+1], nil
	}
	for _, m := range multiplexers {
		if m.name == name {
			return p.addMultiplexed(m, rules)
		}
	}
	return rules, nil
}

// addMultiplexed adds, to a multiplexer's own rules, those of the calls that it makes.
func (p *profile) addMultiplexed(m multiplexer, own []rule) ([]rule, error) {
	all := slices.Clone(own)
	for number, name := range m.calls {
		selected := condition{0, specs.OpEqualTo, m.mask, uint64(number)}
		rules := p.rules[name]
		if i := slices.IndexFunc(rules, rule.unconditional); i >= 0 {
			if slices.ContainsFunc(rules, func(r rule) bool { return r.action != rules[i].action }) {
				return nil, conflict(name)
			}
			all = append(all, rule{[]condition{selected}, rules[i].action})
		} else if slices.ContainsFunc(rules, p.leaks) && !slices.ContainsFunc(own, selected.coveredBy) {
			return nil, unsupportedf("on %s, %s hides the arguments of %s: add a rule for %[2]s, or leave that architecture out", specs.ArchX86, m.name, name)
		}
	}
	return all, nil
}
