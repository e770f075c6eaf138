package cpuset

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

const (
	cpusFile = "cpuset.cpus"
	memsFile = "cpuset.mems"
)

// Effective returns the CPUs on which a group's processes may run now. The error
// matches cgroupslib.ErrUnavailable if the group has no cpuset controller.
func Effective(g *cgroupslib.Group) (Set, error) {
	cpus, err := groupCPUs((*cgfs.Group)(g))
	return cpus, (*cgfs.Group)(g).Wrap("cpuset: read the CPUs of", err)
}

func groupCPUs(g *cgfs.Group) (Set, error) {
	h, err := openCpuset(g)
	if err != nil {
		return Set{}, err
	}
	defer h.Close()
	if h.Shared { // it outlives the group
		if err := g.Exists(); err != nil {
			return Set{}, err
		}
	}
	return effective(h)
}

func openCpuset(g *cgfs.Group) (*cgfs.Handle, error) {
	h, err := g.Open(cgfs.Cpuset)
	if runtime.GOOS != "linux" && len(g.Nodes()) == 0 { // as a failed Detect leaves the caller
		err = errs.Mark(err, errors.ErrUnsupported)
	}
	return h, err
}

func effective(h *cgfs.Handle) (Set, error) {
	if h.V2() {
		return readSet(h, "cpuset.cpus.effective")
	}
	return readSet(h, "cpuset.effective_cpus")
}

// effectiveAbove returns the CPUs of a node's parent.
func effectiveAbove(n cgfs.Node) (cpus Set, err error) {
	above, err := n.Parent()
	if err != nil {
		return Set{}, err
	}
	err = above.Do(func(h *cgfs.Handle) error {
		cpus, err = effective(h)
		return err
	})
	return cpus, err
}

func has(n cgfs.Node, name string) (found bool, err error) {
	err = n.Do(func(h *cgfs.Handle) (err error) {
		found, err = h.Exists(name)
		return err
	})
	return found, err
}

func readSet(h *cgfs.Handle, file string) (Set, error) {
	text, err := h.Read(file)
	if err != nil {
		return Set{}, err
	}
	s, err := Parse(text)
	if err != nil {
		return Set{}, fmt.Errorf("read %s/%s: %w", h.Dir(), file, err)
	}
	return s, nil
}

// update writes a list only if it differs. It never writes an empty one, which
// v1 refuses and v2 takes to mean everything.
func update(h *cgfs.Handle, file string, want Set) error {
	have, err := readSet(h, file)
	if err != nil || have == want || want.IsEmpty() {
		return err
	}
	return h.Write(file, want.String())
}

// copyMems gives a v1 cpuset its parent's memory nodes, as v2 does by itself.
func copyMems(h, parent *cgfs.Handle) error {
	if h.V2() {
		return nil
	}
	mems, err := readSet(parent, memsFile)
	if err != nil {
		return err
	}
	return update(h, memsFile, mems)
}

// canWrite turns a lack of permission into the error that lets a driver carry on.
func canWrite(h *cgfs.Handle, file string) error {
	err := h.CanWrite(file)
	if cgfs.Denied(err) {
		return fmt.Errorf("%w (%w)", cgfs.ErrNotDelegated, err)
	}
	return err
}

// isShortage reports whether err says only that the host is short of something now.
func isShortage(err error) bool {
	return sys.OutOfDescriptors(err) || errors.Is(err, syscall.ENOMEM)
}

func ignore(err, kind error) error {
	if errors.Is(err, kind) {
		return nil
	}
	return err
}

func apply[C any, O ~func(*C)](config C, opts []O) C {
	for _, opt := range opts {
		if opt != nil {
			opt(&config)
		}
	}
	return config
}
