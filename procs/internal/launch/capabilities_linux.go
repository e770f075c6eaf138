package launch

import (
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/capset"
	"github.com/corral/corral/procs/sandbox"
)

var (
	// Shrinking the bounding set takes CAP_SETPCAP, so it comes before a change of user.
	boundingSetStep = step{StepSandbox, (*Program).checkCapabilities, (*Program).shrinkBoundingSet}

	capabilitiesStep = step{name: StepSandbox, calls: (*Program).dropPrivileges}
)

// SetSandbox sets the policy, which must not change until the program has started.
func (p *Program) SetSandbox(policy *sandbox.Policy) error {
	p.Sandbox = policy
	return Fail(StepSandbox, policy.Validate())
}

// policy is never nil.
func (p *Program) policy() sandbox.Policy {
	if p.Sandbox == nil {
		return sandbox.Policy{}
	}
	return *p.Sandbox
}

// keptCapabilities returns what the task has, if the policy says.
func (p *Program) keptCapabilities() (keep capset.Set, limited bool, err error) {
	caps := p.policy().Capabilities
	if caps == nil {
		return 0, false, nil
	}
	keep, err = capset.Parse(caps.Keep...)
	return keep, true, err
}

// checkCapabilities is repeated by a helper, which may have inherited fewer.
func (p *Program) checkCapabilities() error {
	keep, _, err := p.keptCapabilities()
	if keep == 0 || p.hasUserNS() || err != nil { // a new user namespace has them all
		return err
	}
	held, err := capset.Grantable()
	if missing := keep &^ held; err == nil && missing != 0 {
		return fmt.Errorf("sandbox: keep %v, which the caller does not hold: %w", missing, fs.ErrPermission)
	}
	return err
}

// losesPrivilege reports whether the program gets another user, or fewer capabilities,
// than this process.
func (p *Program) losesPrivilege() bool {
	keep, limited, _ := p.keptCapabilities() // the steps report an error
	if changes := p.User != nil || p.hasUserNS(); changes || !limited {
		return changes
	}
	now, err := capset.Current()
	return err != nil || now.Permitted&^keep != 0
}

func (p *Program) shrinkBoundingSet(s *script) error {
	keep, limited, err := p.keptCapabilities()
	if !limited || err != nil {
		return err
	}
	if p.hasUserNS() {
		for n := range (^keep).All() {
			s.call("shrink the bounding set", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, n).tolerate(unix.EINVAL) // past the last
		}
		return nil
	}
	if err := p.checkCapabilities(); err != nil {
		return err
	}
	now, err := capset.Current()
	if err != nil {
		return err
	}
	bounding, err := capset.Bounding()
	if extra := bounding &^ keep; extra != 0 && now.Effective&capset.SetPCap == 0 {
		setNoNewPrivs(s) // nothing else would hold the set
	} else {
		for n := range extra.All() {
			s.call("shrink the bounding set", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, n)
		}
	}
	return err
}

func setNoNewPrivs(s *script) {
	s.call("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
}

// dropPrivileges arranges for execve to yield exactly what the policy keeps. Without
// such a policy, another user than root gets nothing.
func (p *Program) dropPrivileges(s *script) error {
	// Landlock asks for it, lest a setuid program be misled by files that it cannot open.
	if policy := p.policy(); policy.NoNewPrivs || policy.Paths != nil {
		setNoNewPrivs(s)
	}
	if p.losesPrivilege() {
		// Whoever could trace the child could write to its parent's memory. The flag
		// belongs to that memory, and must never be restored: the kernel wakes the
		// parent before the child has left.
		s.call("forbid tracing", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
	}
	u, err := p.insideUser()
	if err != nil {
		return err
	}
	keep, limited, err := p.keptCapabilities()
	if !limited && (u.UID == 0 || !p.losesPrivilege()) || err != nil {
		return err
	}
	// Root gets the bounding set from execve, and anybody else the ambient set.
	ambient := keep
	if u.UID == 0 {
		const noRoot = 1 // SECBIT_NOROOT
		securebits, err := unix.PrctlRetInt(unix.PR_GET_SECUREBITS, 0, 0, 0, 0)
		if err != nil {
			return fmt.Errorf("read securebits: %w", err)
		}
		if securebits&noRoot == 0 || p.hasUserNS() {
			ambient = 0 // inheritable ones would outlast the task's own setuid
		}
	}
	setCapabilities(s, keep, ambient)
	return nil
}

// setCapabilities also takes whatever is no longer inheritable out of the ambient set.
func setCapabilities(s *script, keep, ambient capset.Set) {
	header, data := capset.Thread{Effective: keep, Permitted: keep, Inheritable: ambient}.Args()
	s.call("set capabilities", unix.SYS_CAPSET, at(header), at(data))
	for n := range ambient.All() {
		s.call("raise an ambient capability", unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, n).explain(ambientCauses.explain)
	}
}

var ambientCauses = causes{unix.EPERM: "the caller's securebits forbid it"}
