package proc

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"sync"
)

// The children files are an option of the kernel's build.
var haveChildrenFiles = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/thread-self/children")
	return err == nil
})

// Descendants lists the descendants of pid, zombies included, parents before
// their children. It returns ErrGone if there is no such process.
func Descendants(pid int) ([]Stat, error) {
	root, err := ReadStat(pid)
	if err != nil {
		return nil, err
	}
	all, err := Walk([]Stat{root})
	if err != nil {
		return nil, err
	}
	return all[1:], nil
}

// Walk returns roots, followed by their descendants, each process once. A tree
// that changes meanwhile may be listed in part, but never with a stranger.
func Walk(roots []Stat) ([]Stat, error) {
	if haveChildrenFiles() {
		return walk(roots, childrenOf)
	}
	children, err := scanChildren()
	if err != nil {
		return nil, err
	}
	return walk(roots, children)
}

func walk(roots []Stat, children func(Stat) ([]Stat, error)) ([]Stat, error) {
	var all []Stat
	seen := make(map[int]bool, len(roots))
	add := func(list []Stat) {
		for _, s := range list {
			if !seen[s.PID] {
				seen[s.PID] = true
				all = append(all, s)
			}
		}
	}
	add(roots)
	for i := 0; i < len(all); i++ {
		found, err := children(all[i])
		if err == nil && len(found) > 0 {
			// They are its children only if the PID meant it throughout.
			if _, err = all[i].ID().Stat(); all[i].Hidden && errors.Is(err, ErrHidden) {
				err = nil
			}
		}
		if err == nil {
			add(found)
		} else if !unseen(err) {
			return nil, err
		}
	}
	return all, nil
}

// unseen reports whether a process has ended or is hidden from the caller.
func unseen(err error) bool { return errors.Is(err, ErrGone) || errors.Is(err, fs.ErrPermission) }

// childrenOf finds those of a hidden parent too, if they are not hidden themselves.
func childrenOf(parent Stat) ([]Stat, error) {
	if !parent.Hidden {
		return listedChildren(parent)
	}
	children, err := scanChildren()
	if err != nil {
		return nil, err
	}
	return children(parent)
}

// listedChildren asks each thread of parent for the children it forked.
func listedChildren(parent Stat) ([]Stat, error) {
	threads := []int{parent.PID}
	if parent.Threads > 1 {
		var err error
		if threads, err = Threads(parent.PID); err != nil {
			return nil, err
		}
	}
	var found []Stat
	for _, tid := range threads {
		data, err := ReadFile(dir(parent.PID)+"/task/"+strconv.Itoa(tid)+"/children", nil)
		if err != nil && !unseen(err) {
			return nil, err
		}
		for field := range bytes.FieldsSeq(data) {
			pid, err := strconv.Atoi(string(field))
			if err != nil {
				return nil, err
			}
			s, err := Describe(pid)
			if err != nil && !unseen(err) {
				return nil, err
			}
			if s.Hidden {
				s.Parent = parent.PID
			}
			if err == nil && s.Parent == parent.PID {
				found = append(found, s)
			}
		}
	}
	return found, nil
}

// scanChildren reads every process once, and answers from that.
func scanChildren() (func(Stat) ([]Stat, error), error) {
	pids, err := PIDs()
	if err != nil {
		return nil, err
	}
	byParent := make(map[int][]Stat)
	for _, pid := range pids {
		s, err := ReadStat(pid)
		if err == nil {
			byParent[s.Parent] = append(byParent[s.Parent], s)
		} else if !unseen(err) {
			return nil, err
		}
	}
	return func(parent Stat) ([]Stat, error) {
		var found []Stat
		for _, s := range byParent[parent.PID] {
			if s.Start >= parent.Start {
				found = append(found, s)
			}
		}
		return found, nil
	}, nil
}
