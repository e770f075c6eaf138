package launch

import (
	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/taskstate"
)

var dirStep = step{name: "change directory", calls: (*Program).changeDir}

// SetDir sets the working directory; "" leaves it as it is. Call it after SetSandbox.
func (p *Program) SetDir(dir string) error {
	if p.hasOwnRoot() && dir != "" && dir[0] != '/' {
		dir = "/" + dir
	}
	dir, err := Absolute(dir)
	if dir != "" {
		p.Dir = taskstate.Text(dir)
	}
	return err
}

func (p *Program) hasOwnRoot() bool { return p.isolation() != nil && p.isolation().Root != "" }

func (p *Program) changeDir(s *script) error {
	if p.isolation() != nil {
		// The caller's directory may lie beneath a mount that is meant to hide it, so
		// it is entered again, by its name.
		s.call("chdir /", unix.SYS_CHDIR, "/")
		if dir, err := unix.Getwd(); err == nil && p.Dir == "" && !p.hasOwnRoot() {
			s.call("chdir "+dir, unix.SYS_CHDIR, dir).tolerate(anyErrno)
		}
	}
	if p.Dir != "" {
		s.call("chdir "+string(p.Dir), unix.SYS_CHDIR, string(p.Dir)).explain(dirCauses.explain)
	}
	return nil
}

var dirCauses = causes{unix.EACCES: "the task's user may not enter it, or a directory above it"}
