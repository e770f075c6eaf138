package main

import (
	"os"
	"path/filepath"

	"github.com/corral/corral/procs/sandbox"
	"github.com/corral/corral/procs/sandbox/seccomp"
)

// sandbox returns the policy for a task. A driver decides the mounts itself: a job that
// could name them could have any of the host's files. Here Dir is the operator's.
func (c Config) sandbox() (p *sandbox.Policy, err error) {
	if !c.Isolate && !c.Seccomp {
		return nil, nil
	}
	p = new(sandbox.Policy)
	if c.Isolate {
		p.Isolation = &sandbox.Isolation{PID: true, IPC: true, UTS: true, ReadOnlyRoot: true, Mounts: []sandbox.Mount{
			{Type: sandbox.Dev, Target: "/dev"}, {Type: sandbox.Tmpfs, Target: "/tmp"},
		}}
		if c.Dir != "" {
			dir, err := filepath.Abs(c.Dir)
			if err != nil {
				return nil, err
			}
			p.Isolation.Mounts = append(p.Isolation.Mounts, sandbox.Mount{Source: dir, Target: dir})
		}
		if os.Geteuid() != 0 {
			p.Isolation.UserNS = new(sandbox.UserNS)
		}
	}
	if c.Seccomp {
		p.Seccomp, err = seccomp.Default(nil)
	}
	return p, err
}
