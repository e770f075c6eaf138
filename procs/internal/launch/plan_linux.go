package launch

import "cmp"

// plan is every step of a start, in order. Each is declared in its setting's file.
var plan = []step{
	signalsStep,

	// An init inherits these, and no more.
	netNSStep,
	sharedNamespacesStep,
	forkStep,

	descriptorsStep,
	announceStep,

	// These may need the parent's privileges, or the host's files.
	oomScoreStep,
	umaskStep,
	raiseLimitsStep,
	cgroupStep,
	ownNamespacesStep,
	mountsStep,
	landlockRulesStep,
	userNSStep,
	sealStep,

	awaitParentStep,
	handOverProcStep,
	sessionStep,

	// These give the privileges up.
	boundingSetStep,
	userStep,
	capabilitiesStep,
	landlockStep,
	dieWithCallerStep,
	awaitInitStep,
	closeRestStep,

	// These are done as the task.
	dirStep,
	searchPathStep,
	limitsStep,
	seccompStep,
	execStep,
}

// A step is one part of the plan. Its functions do nothing if the program does not
// use the setting.
type step struct {
	name string // for StepError

	// prepare, if not nil, runs once in the caller, before anything is launched or
	// evicted. It refuses what the host cannot do, and opens what the calls need.
	prepare func(*Program) error

	// calls, if not nil, runs in whichever process starts the child, and adds to its script.
	calls func(*Program, *script) error
}

// Prepare checks the program against the host, once all its settings are in place.
func (p *Program) Prepare() (err error) {
	for _, step := range plan {
		if step.prepare != nil && err == nil {
			err = Fail(step.name, step.prepare(p))
		}
	}
	// If the task has ended, what was read from /proc may be of a process that reused its PID.
	if p.task != 0 {
		return cmp.Or(Fail(StepJoin, p.taskRunning()), err)
	}
	return err
}

// write adds the calls of every step to s.
func (p *Program) write(s *script) error {
	for _, step := range plan {
		if s.step = step.name; step.calls == nil {
			continue
		}
		if err := step.calls(p, s); err != nil {
			return Fail(step.name, err)
		}
	}
	return Fail(StepSpec, s.err)
}
