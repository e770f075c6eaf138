package cgroupslib

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/corral/corral/internal/cgfs"
)

// On v1, systemd puts a unit in a hierarchy only if the unit needs the controller or has it
// delegated. In the others the unit's processes are in a slice or the root, where systemd
// removes cgroups that it does not know, and moves the unit's processes out of them.

// systemdManaged are the v1 controllers that systemd manages. It leaves the others alone.
const systemdManaged = cgfs.CPU | cgfs.CPUAcct | cgfs.Memory | cgfs.Pids | cgfs.IO | cgfs.Devices

// systemdUnit is the service or scope that the caller is in, on a v1 or hybrid host.
type systemdUnit struct {
	path string
	// undelegated are the controllers in whose hierarchies the unit has no cgroup.
	undelegated cgfs.Controller
}

// callerUnit returns the zero value if the caller is in no unit.
func (h *Host) callerUnit() (unit systemdUnit, err error) {
	hierarchies := h.seam().Hierarchies()
	if len(hierarchies) == 0 || hierarchies[0].V2 && len(hierarchies) == 1 {
		return unit, nil
	}
	own, _, err := hierarchies[0].FS.Self()
	if err != nil {
		return unit, err
	}
	return unitOf(own), nil
}

// unitOf finds the unit in the v1 lines of /proc/PID/cgroup.
func unitOf(own map[string]string) (unit systemdUnit) {
	names := strings.Split(own["name=systemd"], "/")
	i := slices.IndexFunc(names, func(name string) bool {
		return strings.HasSuffix(name, ".service") || strings.HasSuffix(name, ".scope")
	})
	if i < 0 {
		return unit
	}
	unit.path = strings.Join(names[:i+1], "/")
	for c := range systemdManaged.Each() {
		if p, mounted := own[c.V1Name()]; mounted && !strings.HasPrefix(p+"/", unit.path+"/") {
			unit.undelegated |= c
		}
	}
	return unit
}

// delegates reports whether the unit has Delegate=. From version 251, systemd marks such
// a unit in its v2 tree. Before, the sign is what Delegate=yes gives.
func (u systemdUnit) delegates() bool {
	return u.undelegated&(cgfs.CPU|cgfs.Memory|cgfs.Pids) == 0 || markedDelegated(u.path)
}

// check says what the unit lacks, if anything.
func (u systemdUnit) check() error {
	if u.undelegated == 0 {
		return nil
	}
	return fmt.Errorf("%w with %s: systemd would remove cgroups there, and move tasks out of them; give %s Delegate=cpu cpuacct memory pids blkio devices",
		ErrNotDelegated, u.undelegated, path.Base(u.path))
}
