package cgfs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
)

const usualMount = "/sys/fs/cgroup"

// Detect finds the hierarchies at or beneath base that serve the wanted
// controllers. If base is "" it looks in the usual place, and then everywhere.
func Detect(base string, wanted Controller) (*Host, error) {
	if _, err := bootID(); err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	all, err := reachable(mounts)
	if err != nil {
		return nil, err
	}

	dir := usualMount
	if len(base) > maxPath {
		return nil, errs.Invalidf("mount point %s is longer than %d bytes", Short(base), maxPath)
	} else if base != "" {
		if dir, err = filepath.Abs(base); err == nil {
			dir, err = filepath.EvalSymlinks(dir)
		}
		if err != nil {
			return nil, err
		}
	}
	chosen := slices.DeleteFunc(slices.Clone(all), func(h Hierarchy) bool { return !within(h.Mount, dir) })
	if len(chosen) == 0 {
		if base != "" {
			return nil, Unavailablef("no cgroup file system is mounted at or beneath %s", base)
		}
		chosen = all
	}
	if len(chosen) > 0 {
		v1, v2, err := kernel{}.Self()
		if err != nil {
			return nil, err
		}
		// Of several mounts of one hierarchy, the first is used.
		rank := func(h Hierarchy) (n int) {
			if _, ok := h.visible(h.pick(v1, v2)); !ok {
				n += 2
			}
			if h.ReadOnly {
				n++
			}
			return n
		}
		slices.SortStableFunc(chosen, func(a, b Hierarchy) int {
			return cmp.Or(rank(a)-rank(b), len(a.Root)-len(b.Root), len(a.Mount)-len(b.Mount))
		})
	}
	return NewHost(chosen, wanted, whyMissing(mounts)), nil
}

// reachable returns the mounts that no other mount hides.
func reachable(mounts []*mountinfo.Info) ([]Hierarchy, error) {
	var found []Hierarchy
	for i, m := range mounts {
		if slices.ContainsFunc(mounts[i+1:], func(later *mountinfo.Info) bool { return later.Mountpoint == m.Mountpoint && later.Parent == m.ID }) {
			continue
		}
		h, err := inspect(m)
		if err == nil {
			found = append(found, h)
		} else if !errors.Is(err, ErrGone) && !errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
	}
	return found, nil
}

// inspect returns ErrGone if the mount point does not lead to the mount.
func inspect(m *mountinfo.Info) (Hierarchy, error) {
	options := strings.Split(m.VFSOptions, ",")
	h := Hierarchy{
		FS: kernel{}, V2: m.FSType == "cgroup2", Mount: m.Mountpoint, Root: m.Root,
		ReadOnly:    slices.Contains(strings.Split(m.Options, ","), "ro") || slices.Contains(options, "ro"),
		LocalEvents: slices.Contains(options, "memory_localevents"),
	}
	dir, err := h.FS.OpenDir(h.Mount)
	if vanished(err) || errors.Is(err, unix.ENOTDIR) {
		return h, ErrGone
	} else if err != nil {
		return h, &fs.PathError{Op: "open", Path: h.Mount, Err: err}
	}
	defer dir.Close()
	if h.RootID = dir.Info().ID; h.RootID.Dev != unix.Mkdev(uint32(m.Major), uint32(m.Minor)) {
		return h, ErrGone
	}
	if !h.V2 {
		h.Controllers = ParseControllers(options...)
		if slices.Contains(options, "noprefix") {
			h.Controllers = 0 // its files go by other names
			return h, nil
		}
		h.Unmanaged = strings.Join(slices.DeleteFunc(options, func(option string) bool {
			return !strings.HasPrefix(option, "name=") && (option == "cgroup" || !slices.Contains(controlPrefixes, option))
		}), ",")
		return h, nil
	}
	top := Handle{Node: Node{Hierarchy: &h, Path: "/", ID: h.RootID}, Raw: dir}
	names, err := top.Read("cgroup.controllers")
	h.Controllers = ParseControllers(strings.Fields(names)...)
	return h, err
}

// whyMissing says, for each controller, why it would be in none of the chosen
// hierarchies. What cannot be read only makes the reasons vaguer.
func whyMissing(mounts []*mountinfo.Info) map[Controller]string {
	why := map[Controller]string{}
	if table, err := os.ReadFile("/proc/cgroups"); err == nil {
		for c := range All.Each() {
			// From Linux 6.12 the table leaves out controllers that only v2 has.
			why[c] = "the kernel has none for the cgroup version that is mounted"
		}
		for line := range strings.Lines(string(table)) {
			switch f := strings.Fields(line); {
			case len(f) < 4:
			case f[3] == "0":
				why[ParseControllers(f[0])] = disabledAtBoot
			case f[1] != "0":
				why[ParseControllers(f[0])] = "it is bound to a v1 hierarchy that is not mounted here"
			default:
				why[ParseControllers(f[0])] = "it is not mounted on v1, and no v2 mount in use offers it"
			}
		}
	}
	for _, m := range mounts {
		if options := strings.Split(m.VFSOptions, ","); slices.Contains(options, "noprefix") {
			for c := range ParseControllers(options...).Each() {
				why[c] = m.Mountpoint + " is mounted with noprefix, which gives its files other names"
			}
		}
	}
	cmdline, _ := os.ReadFile("/proc/cmdline")
	for arg := range strings.FieldsSeq(string(cmdline)) {
		if names, ok := strings.CutPrefix(arg, "cgroup_disable="); ok {
			for c := range ParseControllers(strings.Split(names, ",")...).Each() {
				why[c] = disabledAtBoot
			}
		}
	}
	return why
}

const disabledAtBoot = "it was disabled at boot (cgroup_disable on the kernel command line)"
