package cgroupslib

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// This file implements Limits.Files.

const maxFileName, maxFileValue = 255, 4096

// actionFiles are the files where a write does something once, such as resetting
// a counter, and so cannot be read back or undone.
var actionFiles = []string{
	"memory.reclaim", "memory.force_empty", "memory.pressure_level", "blkio.reset_stats", "cpuacct.usage",
}

// actionSuffixes are the endings of more such files.
var actionSuffixes = []string{".pressure", ".peak", ".failcnt", ".max_usage_in_bytes"}

func (l Limits) fileNames() []string { return slices.Sorted(maps.Keys(l.Files)) }

func (v *validator) files(l Limits) {
	for _, name := range l.fileNames() {
		if err := checkFile(name, l.Files[name]); err != nil {
			*v = append(*v, errs.Invalidf("Files[%.80q]: %w", name, err))
		}
	}
}

func checkFile(name, value string) error {
	const lower = "abcdefghijklmnopqrstuvwxyz_"
	controller, rest, _ := strings.Cut(name, ".")
	switch {
	case strings.Contains(name, "/"):
		return errors.New("want the name of a file, not a path")
	case len(name) > maxFileName || slices.Contains(strings.Split(name, "."), "") || rest == "" ||
		strings.Trim(controller, lower) != "" || strings.Trim(strings.ToLower(rest), lower+".0123456789") != "":
		return errors.New("want CONTROLLER.NAME, such as cpu.idle")
	case controller == "cgroup" && !strings.HasPrefix(rest, "max."):
		return errors.New("of the cgroup.* files, only cgroup.max.* are limits")
	case controller == "cpuset":
		return errors.New("use package cpuset")
	case controller == "devices":
		return errors.New("use package cgroupslib/devices")
	case controller == "freezer":
		return errors.New("use Freeze and Thaw")
	case fieldOf(name) != "":
		return fmt.Errorf("use the field %s", fieldOf(name))
	case slices.Contains(actionFiles, name),
		slices.ContainsFunc(actionSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }):
		return errNotASetting
	case len(value) > maxFileValue || strings.TrimSpace(value) == "" || strings.Contains(value, "\x00"):
		return fmt.Errorf("the value must have 1 to %d bytes, and no NUL", maxFileValue)
	}
	return nil
}

var errNotASetting = errs.Invalidf("what is written to this file cannot be read back, so it could not be restored")

// fieldOf returns the field of Limits that sets a file on either version, or "".
func fieldOf(file string) string {
	switch {
	case file == "cpu.weight.nice": // the weight, on another scale
		return "CPUWeight"
	case strings.HasPrefix(file, "hugetlb.") && (strings.HasSuffix(file, ".max") || strings.HasSuffix(file, ".limit_in_bytes")):
		return "HugeTLB"
	}
	for _, rate := range ioRates {
		if file == rate.v1File {
			return "IOMax"
		}
	}
	for _, k := range allKnobs {
		if slices.Contains(strings.Fields(k.v1+" "+k.v2), file) {
			return k.field
		}
	}
	return ""
}

// nodeOfFile returns the group's cgroup in the hierarchy that has a file.
func nodeOfFile(g *cgfs.Group, file string) (cgfs.Node, error) {
	controller, _, _ := strings.Cut(file, ".")
	if c := cgfs.ParseControllers(controller); c != 0 {
		return g.Node(c)
	}
	// On v1, any other controller is in reach only if it is mounted with a known one.
	var unified []cgfs.Node
	for _, n := range g.Nodes() {
		if n.V2() {
			unified = append(unified, n)
			continue
		}
		var has bool
		err := n.Do(func(h *cgfs.Handle) (err error) {
			has, err = h.Exists(file)
			return err
		})
		if has || err != nil {
			return n, err
		}
	}
	if len(unified) == 0 {
		return cgfs.Node{}, cgfs.Unavailablef("it is in none of the group's v1 hierarchies")
	}
	return unified[0], nil
}

// openFile opens the cgroup that has one of Limits.Files, and enables the file's
// controller if need be. It stays open until the change is closed.
func (c *change) openFile(file string) (*cgfs.Handle, error) {
	n, err := nodeOfFile(c.group, file)
	if err != nil {
		return nil, err
	}
	h, err := c.openNode(n)
	if err != nil {
		return nil, err
	}
	_, err = h.Read(file)
	if controller, _, _ := strings.Cut(file, "."); errors.Is(err, fs.ErrNotExist) && h.V2() && controller != "cgroup" {
		if err := enableByName(h, controller); err != nil {
			return nil, err
		}
		_, err = h.Read(file)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.EISDIR):
		return nil, lacks(h, file)
	case errors.Is(err, syscall.EINVAL), errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w: %w", errNotASetting, err)
	}
	return h, err
}

// enableByName gives a v2 cgroup a controller, which may be one that has no field.
// It changes only the cgroups that Claim and Create pass controllers through.
func enableByName(h *cgfs.Handle, controller string) error {
	if has, err := listsWord(h, "cgroup.controllers", controller); has || err != nil {
		return err
	}
	if !h.Owned {
		return cgfs.Unavailablef("no %s controller: it is not passed on to %s by that cgroup's parent", controller, h.Dir())
	}
	own, foreign, err := ancestors(h.Node)
	if err != nil {
		return err
	}
	for _, n := range slices.Backward(append(own, foreign[:min(len(foreign), 1)]...)) {
		if err := n.Do(func(above *cgfs.Handle) error { return passOnByName(above, controller) }); err != nil {
			return err
		}
	}
	return nil
}

func passOnByName(h *cgfs.Handle, controller string) error {
	if c := cgfs.ParseControllers(controller); c != 0 {
		return h.EnableForNow(c)
	}
	if has, err := listsWord(h, "cgroup.subtree_control", controller); has || err != nil {
		return err
	}
	if has, err := listsWord(h, "cgroup.controllers", controller); err != nil {
		return err
	} else if !has {
		return cgfs.Unavailablef("no %s controller: %s does not have it", controller, h.Dir())
	}
	err := h.Write("cgroup.subtree_control", "+"+controller)
	switch {
	case cgfs.Denied(err):
		return errs.Mark(err, ErrNotDelegated)
	case errors.Is(err, syscall.EBUSY):
		return cgfs.Unavailablef("%w: %w", err, ErrInternalProcesses)
	}
	return err
}

func listsWord(h *cgfs.Handle, file, word string) (bool, error) {
	text, err := h.Read(file)
	return slices.Contains(strings.Fields(text), word), err
}

// writeFiles writes each line of each value by itself, since the kernel reads only
// one setting from a write.
func writeFiles(c *change, l Limits) error {
	for _, file := range l.fileNames() {
		for line := range strings.Lines(l.Files[file]) {
			err := writeLine(c, c.files[file], file, strings.TrimSpace(line))
			if errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.ERANGE) || errors.Is(err, syscall.ENODEV) {
				err = errs.Mark(err, fs.ErrInvalid)
			}
			if err != nil {
				return fmt.Errorf("file %s: %w", file, err)
			}
		}
	}
	return nil
}

func writeLine(c *change, h *cgfs.Handle, file, line string) error {
	if line == "" {
		return nil
	}
	content, err := h.Read(file)
	if err != nil {
		return err
	}
	if file == idleFile && content == "0" && line != "0" {
		// The kernel forgets the weight of a group that turns idle.
		weight, err := h.Read(weightFile(h))
		if err != nil {
			return err
		}
		c.onRollBack(h.Node, func(h *cgfs.Handle) error { return h.Write(weightFile(h), weight) })
	}
	return c.replace(h, file, undoLine(file, content, line), line)
}

// undoLine returns the write that takes back the write of line to a file that had
// the given content.
func undoLine(file, content, line string) string {
	if file == "memory.oom_control" {
		return string(cgfs.Value([]byte(content), "oom_kill_disable"))
	}
	words := strings.Fields(line)
	if len(words) == 1 {
		first, _, _ := strings.Cut(content, "\n")
		return first
	}
	// The file has a line for each device or resource, which the first word names.
	if old := cgfs.Value([]byte(content), words[0]); old != nil {
		return words[0] + " " + strings.TrimSpace(string(old))
	}
	// One that has no setting is not listed.
	for i, word := range words[1:] {
		if key, _, named := strings.Cut(word, "="); named {
			words[i+1] = key + "=max"
		} else {
			words[i+1] = "default"
		}
	}
	return strings.Join(words, " ")
}

// checkOwnFile checks that g could be given one of Limits.Files.
func checkOwnFile(g *cgfs.Group, file, _ string) error {
	c := &change{group: g}
	defer c.close()
	h, err := c.openFile(file)
	if err != nil {
		return err
	}
	return canWrite(h, file)
}

// checkChildFile checks that a new child of g could have one of Limits.Files, by
// making one.
func checkChildFile(g *cgfs.Group, file, value string) error {
	probe, err := create(context.Background(), g, probeName(), Limits{Files: map[string]string{file: value}})
	if err != nil {
		return err
	}
	return probe.Discard()
}
