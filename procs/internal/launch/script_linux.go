package launch

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/vfork"
)

// A script is a list of system calls, with all the memory that they point to.
type script struct {
	calls  []vfork.Call
	labels []label // in order, for the calls whose failure can be described
	*report
	memory []any
	err    error // the first argument that could not be passed

	files *Table
	step  string // that the calls being added belong to

	// What steps leave for later ones:
	own         Table // descriptors for this run alone
	afterRun    func()
	announced   op
	toInit      int
	proc        result // the task's /proc
	procSelf    result // the child's directory in the host's
	found       []candidate
	firstOfTask int // index of the first call that no intermediate child makes

	// What the executor decides:
	forks    struct{ task, init vfork.Args }
	inPlace  bool // a helper runs it in itself
	inCgroup bool // the child is born in its v2 cgroup
	socket   int  // to the process that waits for the program; 0 if that is the parent
}

// A report is what a child tells the process that started it, beside each call's errno.
type report struct {
	birth  header // the kernel fills in the PIDs
	failed bool
	head   [1024]byte // of a program that could not be executed
}

// A label describes the calls from index on, up to the next label.
type label struct {
	index      int
	step, what string
	explain    func(unix.Errno) error
}

// An op is a call that has been added to a script.
type op struct {
	s     *script
	index int
}

// A result is where a call leaves its result, for later calls to take as an argument.
type result *int32

// call adds a system call. What names it and its object in an error. An argument is
// a number, a string, an FD, a result, or a pointer from [at].
func (s *script) call(what string, number uintptr, args ...any) op {
	c := vfork.Call{Number: uint32(number)}
	for i, arg := range args {
		switch arg := arg.(type) {
		case int:
			c.Args[i] = uintptr(arg)
		case uintptr:
			c.Args[i] = arg
		case uint32:
			c.Args[i] = uintptr(arg)
		case FD:
			c.Args[i] = uintptr(s.files.number(arg))
		case string:
			text, err := unix.BytePtrFromString(arg)
			if err != nil {
				s.err = fmt.Errorf("%s: %w", what, err)
			}
			c.Args[i] = s.address(unsafe.Pointer(text))
		case unsafe.Pointer:
			c.Args[i] = s.address(arg)
		case result:
			c.Args[i] = s.address(unsafe.Pointer(arg))
			c.Indirect |= 1 << i
		default:
			s.err = fmt.Errorf("%s: cannot pass a %T", what, arg)
		}
	}
	s.labels = append(s.labels, label{index: len(s.calls), step: s.step, what: what})
	s.calls = append(s.calls, c)
	return op{s, len(s.calls) - 1}
}

// at makes a pointer an argument.
func at[T any](p *T) unsafe.Pointer { return unsafe.Pointer(p) }

// address keeps what p points to on the heap, where it does not move, and alive.
func (s *script) address(p unsafe.Pointer) uintptr {
	s.memory = append(s.memory, p)
	return uintptr(p)
}

// open adds an open(2) whose descriptor does not outlast execve.
func (s *script) open(path string, flags int) op {
	return s.call("open "+path, unix.SYS_OPENAT, unix.AT_FDCWD, path, flags|unix.O_CLOEXEC|unix.O_LARGEFILE)
}

// fail adds a call that always fails, for the reason that why then gives.
func (s *script) fail(what string, why func() error) op {
	return s.call(what, vfork.Compare, at(new(uint64(0))), at(new(uint64(1)))).explain(func(unix.Errno) error { return why() })
}

// jump adds a call that always passes over those up to its onErrorSkipToHere.
func (s *script) jump() op { return s.fail("", nil).tolerate(vfork.Differ) }

func (o op) raw() *vfork.Call { return &o.s.calls[o.index] }

// errno returns how the call failed, or 0, once the script has run.
func (o op) errno() unix.Errno { return unix.Errno(o.raw().Errno) }

// explain sets what the errno of the latest call is turned into.
func (o op) explain(f func(unix.Errno) error) op {
	o.s.labels[len(o.s.labels)-1].explain = f
	return o
}

// tolerate lets the script go on if the call fails with errno, which may be anyErrno.
func (o op) tolerate(errno unix.Errno) op {
	o.raw().Tolerate = uint16(errno)
	return o
}

const anyErrno = vfork.AnyErrno

// into has the call leave its result in out.
func (o op) into(out *int32) result {
	o.raw().Out = out
	return out
}

func (o op) result() result { return o.into(new(int32)) }

// onErrorSkipToHere has a tolerated failure pass over the calls added since.
func (o op) onErrorSkipToHere() { o.raw().SkipOnError = uint32(len(o.s.calls) - o.index - 1) }

// ifPositiveSkipToHere has a result above zero pass over the calls added since.
func (o op) ifPositiveSkipToHere() { o.raw().SkipIfPositive = uint32(len(o.s.calls) - o.index - 1) }

// outcome returns nil if the script, which has run, got as far as an execve that did
// not return.
func (s *script) outcome() error {
	last := len(s.calls) - 1
	for ; last >= 0; last-- {
		c := &s.calls[last]
		if c.Begun && (!s.failed || c.Errno != 0 && c.Errno != c.Tolerate && c.Tolerate != anyErrno) {
			break
		}
	}
	if last < 0 {
		return Fail(StepClone, ErrDied)
	}
	var l label
	for _, next := range s.labels {
		if next.index <= last {
			l = next
		}
	}
	errno := unix.Errno(s.calls[last].Errno)
	err := error(errno)
	switch {
	case !s.failed && s.calls[last].Number == unix.SYS_EXECVE && errno == 0:
		return nil
	case !s.failed:
		err = ErrDied
	case l.explain != nil:
		err = l.explain(errno)
	}
	return Fail(l.step, fmt.Errorf("%s: %w", l.what, err))
}
