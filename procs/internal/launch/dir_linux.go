package launch

import (
	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/taskstate"
)

var dirStep = step{name: "change directory", calls: (*Program).changeDir}

// SetDir sets the working directory; "" leaves it as it is.
func (p *Program) SetDir(dir string) error {
	dir, err := Absolute(dir)
	if dir != "" {
		p.Dir = taskstate.Text(dir)
	}
	return err
}

func (p *Program) changeDir(s *script) error {
	if p.Dir != "" {
		s.call("chdir "+string(p.Dir), unix.SYS_CHDIR, string(p.Dir)).explain(dirCauses.explain)
	}
	return nil
}

var dirCauses = causes{unix.EACCES: "the task's user may not enter it, or a directory above it"}
