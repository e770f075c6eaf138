package procs

import (
	"cmp"

	"github.com/corral/corral/procs/internal/launch"
)

// configure hands each setting to its file in package launch, which checks it.
func (s *Spec) configure(p *launch.Program) error {
	err := cmp.Or(
		p.SetExtraFiles(s.ExtraFiles),
		p.SetCommand(s.Argv, s.Env),
		s.checkCPUTime(),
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
