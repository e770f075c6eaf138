package cgfs

import (
	"slices"
	"strings"

	"github.com/corral/corral/internal/errs"
)

const maxName = 255

// Children share a directory with control files, including those of controllers
// that are enabled later, so every name that could ever be one is refused.
var (
	controlFiles    = []string{"tasks", "notify_on_release", "release_agent"}
	controlPrefixes = []string{"cgroup", "debug", "dmem", "irq", "misc", "net_cls", "net_prio", "perf_event", "rdma"}
)

// CheckName returns an error matching fs.ErrInvalid unless name can name a child cgroup.
func CheckName(name string) error {
	prefix, _, dotted := strings.Cut(name, ".")
	switch {
	case name == "" || len(name) > maxName:
		return errs.Invalidf("cgroup name %.80q must have 1 to %d bytes", name, maxName)
	case name == "." || strings.Contains(name, "..") || strings.ContainsAny(name, "/\x00\n"):
		return errs.Invalidf(`cgroup name %q must not be "." or hold "..", "/", a NUL or a newline`, name)
	case slices.Contains(controlFiles, name),
		dotted && (ParseControllers(prefix) != 0 || slices.Contains(controlPrefixes, prefix)):
		return errs.Invalidf("cgroup name %q could be that of a control file", name)
	}
	return nil
}
