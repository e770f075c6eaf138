package cgrouptest

import (
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/pressure"
	"github.com/corral/corral/internal/cgfs"
)

// Stall acts as if, within one window, some of a v2 group's tasks had waited that
// long for a resource, and all of them for full, which is a part of it. That adds to
// the totals in the Stats of the group and its ancestors, and fires each
// [pressure.Watch] on them whose Stall it reaches. Two calls are in different windows.
func (f *Fake) Stall(g *cgroupslib.Group, resource pressure.Resource, some, full time.Duration) {
	f.t.Helper()
	f.check("stall", f.kernel.Stall((*cgfs.Group)(g), string(resource)+".pressure", some, full))
}
