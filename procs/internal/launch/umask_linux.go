package launch

import (
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
)

var umaskStep = step{name: "set umask", calls: (*Program).applyUmask}

// SetUmask sets the file mode creation mask; nil is the caller's.
func (p *Program) SetUmask(mask *fs.FileMode) error {
	if mask == nil {
		return nil
	}
	if *mask&^fs.ModePerm != 0 {
		return Fail(StepSpec, errs.Invalidf("Umask %#o is not from 0 to 0777", uint32(*mask)))
	}
	p.Umask = new(uint32(*mask))
	return nil
}

func (p *Program) applyUmask(s *script) error {
	if p.Umask != nil {
		s.call("umask", unix.SYS_UMASK, *p.Umask)
	}
	return nil
}
