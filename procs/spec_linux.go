package procs

import (
	"cmp"
	"os"
	"strings"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/procs/internal/launch"
)

// configure hands each setting to its file in package launch, which checks it.
func (s *Spec) configure(p *launch.Program) error {
	err := cmp.Or(
		p.SetExtraFiles(s.ExtraFiles),
		p.SetCommand(s.Argv, s.Env),
		s.check(),
		p.SetSandbox(s.Sandbox),
		p.SetDir(s.Dir),
		p.SetNetNS(s.NetNS),
		p.SetOOMScore(s.OOMScoreAdj),
		p.SetUmask(s.Umask),
		p.SetDieWithCaller(s.DieWithCaller),
		p.SetUser(s.User, s.Group, s.Groups),
	)
	for i := 0; i < len(s.Rlimits) && err == nil; i++ {
		err = p.AddRlimit(s.Rlimits[i].Resource, s.Rlimits[i].Soft, s.Rlimits[i].Hard)
	}
	return err
}

// check refuses the fields that say how to start the program, if they could never
// work. It makes their paths absolute.
func (s *Spec) check() (err error) {
	for _, path := range []*string{&s.StateDir, &s.Helper} {
		if *path, err = launch.Absolute(*path); err != nil {
			return err
		}
	}
	if err := cmp.Or(s.checkLimits(), s.checkLogs()); err != nil {
		return err
	}
	switch {
	case s.IfOccupied < Refuse || s.IfOccupied > Share:
		return invalid("IfOccupied is %d", s.IfOccupied)
	case s.StateDir != "":
		return s.checkSupervised()
	case s.SupervisorCgroup != nil:
		return invalid("SupervisorCgroup needs StateDir")
	}
	return nil
}

func (s *Spec) checkSupervised() error {
	if s.DieWithCaller || s.Terminal != nil {
		return invalid("with StateDir a task outlives the caller, so it cannot have DieWithCaller or a Terminal")
	}
	for i, stream := range []any{s.Stdin, s.Stdout, s.Stderr} {
		if _, isFile := stream.(*os.File); !isFile && !isNull(stream) {
			return invalid("%s is a %T, which cannot outlive the caller: with StateDir use an *os.File or a Log", streamNames[i], stream)
		}
	}
	for _, outer := range (*cgfs.Group)(s.Cgroup).Nodes() {
		for _, inner := range (*cgfs.Group)(s.SupervisorCgroup).Nodes() {
			if !outer.Shared && strings.HasPrefix(inner.Dir()+"/", outer.Dir()+"/") {
				return invalid("SupervisorCgroup is within the task's cgroup")
			}
		}
	}
	return nil
}
