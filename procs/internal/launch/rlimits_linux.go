package launch

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/internal/vfork"
)

// Raising a limit may need privilege. Lowering one waits until the end, since the
// steps between might not fit.
var (
	raiseLimitsStep = step{name: StepRlimits, calls: (*Program).raiseLimits}
	limitsStep      = step{name: StepRlimits, calls: (*Program).applyLimits}
)

// Rlimit is a resource limit. Its numbers are stored as strings, since many
// JSON readers would round the one that means no limit.
type Rlimit struct {
	Resource string `json:"resource"`
	Soft     uint64 `json:"soft,string"`
	Hard     uint64 `json:"hard,string"`
}

var resources = map[string]int{
	"as": unix.RLIMIT_AS, "core": unix.RLIMIT_CORE, "cpu": unix.RLIMIT_CPU, "data": unix.RLIMIT_DATA,
	"fsize": unix.RLIMIT_FSIZE, "locks": unix.RLIMIT_LOCKS, "memlock": unix.RLIMIT_MEMLOCK,
	"msgqueue": unix.RLIMIT_MSGQUEUE, "nice": unix.RLIMIT_NICE, "nofile": unix.RLIMIT_NOFILE,
	"nproc": unix.RLIMIT_NPROC, "rss": unix.RLIMIT_RSS, "rtprio": unix.RLIMIT_RTPRIO,
	"rttime": unix.RLIMIT_RTTIME, "sigpending": unix.RLIMIT_SIGPENDING, "stack": unix.RLIMIT_STACK,
}

// AddRlimit limits a resource, such as "nofile" or "RLIMIT_NOFILE".
func (p *Program) AddRlimit(resource string, soft, hard uint64) (err error) {
	name := strings.TrimPrefix(strings.ToLower(resource), "rlimit_")
	switch _, known := resources[name]; {
	case !known:
		err = errs.Invalidf("unknown resource %.32q", resource)
	case soft > hard:
		err = errs.Invalidf("%s: the soft limit %d is above the hard one, %d", name, soft, hard)
	case p.limits(name):
		err = errs.Invalidf("%s is limited twice", name)
	}
	p.Rlimits = append(p.Rlimits, Rlimit{name, soft, hard})
	return Fail(StepRlimits, err)
}

func (p *Program) limits(resource string) bool {
	return slices.ContainsFunc(p.Rlimits, func(l Rlimit) bool { return l.Resource == resource })
}

func (p *Program) raiseLimits(s *script) error {
	for _, l := range p.Rlimits {
		resource, known := resources[l.Resource]
		if !known {
			return errs.Invalidf("unknown resource %.32q", l.Resource)
		}
		var now unix.Rlimit
		if err := unix.Getrlimit(resource, &now); err != nil {
			return fmt.Errorf("%s: %w", l.Resource, err)
		}
		// A change of user counts its processes against the soft limit of that moment.
		if l.Hard > now.Max || l.Soft > now.Cur && resource == unix.RLIMIT_NPROC {
			setLimit(s, Rlimit{l.Resource, max(now.Cur, l.Soft), max(now.Max, l.Hard)})
		}
	}
	return nil
}

func (p *Program) applyLimits(s *script) error {
	for _, l := range p.Rlimits {
		setLimit(s, l)
	}
	// As os/exec does, undo Go's raising of the limit, unless it changed since.
	var now unix.Rlimit
	soft, hard := vfork.FileLimit()
	if !p.limits("nofile") && unix.Getrlimit(unix.RLIMIT_NOFILE, &now) == nil && now == (unix.Rlimit{Cur: hard - 1, Max: hard}) {
		setLimit(s, Rlimit{"nofile", soft, hard})
	}
	return nil
}

func setLimit(s *script, l Rlimit) {
	s.call(l.Resource, unix.SYS_PRLIMIT64, 0, resources[l.Resource], at(&unix.Rlimit{Cur: l.Soft, Max: l.Hard}), 0).explain(func(errno unix.Errno) error {
		cause := "raising a hard limit takes CAP_SYS_RESOURCE"
		if l.Resource == "nofile" {
			cause += ", and this one cannot exceed fs.nr_open"
		}
		return causes{unix.EPERM: cause}.explain(errno)
	})
}
