package procs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sysfilter"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/output"
)

// writerTimeout is how long a caller's Write may hold up letting go of a task.
const writerTimeout = time.Second

// streams are the caller's ends of a task's pipes or terminal. A nil value has none.
type streams struct {
	stdin      io.Reader
	input      *os.File // where stdin is copied to
	outputs    []*output.Copier
	newLogs    []string     // files that were made for this start
	supervised []launch.Log // which the supervisor copies
	terminal   *os.File     // if set, it is also input and the one output
	ended      chan struct{}
	fed        chan struct{} // closed when feed has returned
	readErr    chan error    // holds stdin's failure, if any
}

// open gives the program its ends.
func (s *streams) open(p *launch.Program, spec *Spec) (err error) {
	if spec.Terminal != nil {
		return s.openTerminal(p, spec)
	}
	stdio, null := &p.Stdio, launch.FD(0)
	for i, stream := range []any{spec.Stdin, spec.Stdout, spec.Stderr} {
		file, isFile := stream.(*os.File)
		switch log := spec.logs()[i]; {
		case i == 2 && log != nil && log == spec.StdoutLog:
			stdio[2] = stdio[1]
		case log != nil:
			stdio[i], err = s.pipeToLog(p, log, spec.StateDir != "")
		case isNull(stream):
			if null == 0 {
				null, err = p.Files.Open(os.DevNull, unix.O_RDWR)
			}
			stdio[i] = null
		case isFile:
			stdio[i], err = p.Files.Copy(file)
		case i == 0:
			s.stdin = spec.Stdin
			stdio[i], s.input, err = openPipe(p, 0)
		case i == 2 && same(spec.Stdout, spec.Stderr):
			stdio[2] = stdio[1] // one pipe keeps the order, and the writer needs no lock
		default:
			if stdio[i], file, err = openPipe(p, 1); err == nil {
				s.outputs = append(s.outputs, output.NewCopier(file, stream.(io.Writer)))
			}
		}
		if err != nil {
			return fmt.Errorf("%s: %w", streamNames[i], err)
		}
	}
	return nil
}

// openPipe gives the task the end of a pipe with the given index.
func openPipe(p *launch.Program, end int) (launch.FD, *os.File, error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return 0, nil, os.NewSyscallError("pipe2", err)
	}
	giveTo(p.User, pipe[end])
	theirs, err := p.Files.Take(pipe[end])
	if err != nil {
		unix.Close(pipe[1-end])
		return 0, nil, err
	}
	return theirs, pollable(pipe[1-end], "pipe"), nil
}

// giveTo lets the task's user reopen a stream as /dev/stdout, if the caller may.
func giveTo(user *launch.User, fd int) {
	if user == nil {
		return
	}
	// The stream itself works either way.
	if safe, _ := sysfilter.Survives(unix.SYS_FCHOWNAT); safe {
		_ = unix.Fchownat(fd, "", int(user.UID), -1, unix.AT_EMPTY_PATH)
	}
}

func pollable(fd int, name string) *os.File {
	// A caller that closed its own streams may still print to their numbers, and
	// package os ends the program over a broken pipe on 1 or 2.
	if fd <= 2 {
		if high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3); err == nil {
			unix.Close(fd)
			fd = high
		}
	}
	_ = unix.SetNonblock(fd, true) // cannot fail on an open descriptor
	return os.NewFile(uintptr(fd), name)
}

func (s *streams) openTerminal(p *launch.Program, spec *Spec) error {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: "/dev/ptmx", Err: err}
	}
	peer, peerErr := openPeer(master, flags)
	s.terminal = pollable(master, "terminal")
	if !isNull(spec.Stdin) {
		s.stdin, s.input = spec.Stdin, s.terminal
	}
	to := spec.Stdout
	if isNull(to) {
		to = io.Discard
	}
	s.outputs = []*output.Copier{output.NewCopier(s.terminal, to)}

	if peerErr != nil {
		return peerErr
	}
	giveTo(p.User, peer)
	tty, err := p.Files.Take(peer)
	if err != nil {
		return err
	}
	if spec.StdoutLog != nil {
		log, dir, err := s.prepareLog(spec.StdoutLog)
		if err != nil {
			return err
		}
		s.outputs[0] = log.Copier(s.terminal, dir)
	}
	p.Stdio, p.Terminal = [3]launch.FD{tty, tty, tty}, true
	return s.resize(*spec.Terminal)
}

// openPeer opens the task's end of a terminal.
func openPeer(master int, flags uintptr) (int, error) {
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return 0, fmt.Errorf("unlock the terminal: %w", err)
	}
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno != 0 {
		return 0, fmt.Errorf("open the terminal: %w", errno)
	}
	return int(peer), nil
}

func (s *streams) resize(size TerminalSize) error {
	if s == nil || s.terminal == nil {
		return invalid("it has none")
	}
	window := unix.Winsize{Row: 24, Col: 80}
	if size.Rows != 0 {
		window.Row = size.Rows
	}
	if size.Columns != 0 {
		window.Col = size.Columns
	}
	raw, err := s.terminal.SyscallConn()
	if err != nil || raw.Control(func(fd uintptr) { err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &window) }) != nil {
		return ErrGone
	}
	return err
}

func (t *kernelTask) Resize(rows, columns uint16) error {
	return t.streams.resize(TerminalSize{rows, columns})
}

// abandon closes the streams of a task that did not start.
func (s *streams) abandon() {
	if s.input != nil {
		s.input.Close()
	}
	for _, o := range s.outputs {
		o.Close()
	}
	for _, path := range s.newLogs {
		if info, err := os.Lstat(path); err == nil && info.Size() == 0 {
			_ = unix.Unlink(path) // an empty file does no harm
		}
	}
	s.outputs = nil
}

func (s *streams) start() {
	s.ended = make(chan struct{})
	var linger chan struct{}
	if s.terminal != nil {
		linger = s.ended // closing it would hang up on a task that merely closed its end
	}
	for _, o := range s.outputs {
		o.Start(linger)
	}
	if s.input != nil {
		s.fed, s.readErr = make(chan struct{}), make(chan error, 1)
		go s.feed()
	}
}

// feed ends the task's input at the first error: a task need not read it all.
func (s *streams) feed() {
	defer close(s.fed)
	to := &checkedWriter{to: s.input}
	_, err := io.Copy(to, s.stdin)
	if err != nil && !to.failed {
		s.readErr <- fmt.Errorf("copy input: %w", err)
	}
	if s.terminal == nil {
		s.input.Close()
	} else if !to.failed {
		const endOfFile = "\x04\x04" // the first may only complete a line
		_, _ = s.input.WriteString(endOfFile)
	}
}

// A checkedWriter tells its own failure from that of a copy's reader.
type checkedWriter struct {
	to     io.Writer
	failed bool
}

func (w *checkedWriter) Write(p []byte) (int, error) {
	n, err := w.to.Write(p)
	w.failed = w.failed || err != nil
	return n, err
}

// endInput returns the error that cut the task's input short, if any.
func (s *streams) endInput() error {
	if s.input == nil {
		return nil
	}
	if s.terminal == nil {
		s.input.Close()
	} else {
		_ = s.input.SetWriteDeadline(time.Unix(1, 0)) // fails if it is closed already
	}
	switch s.stdin.(type) {
	case *bytes.Buffer, *bytes.Reader, *strings.Reader: // any other might block
		<-s.fed
	}
	select {
	case err := <-s.readErr:
		return err
	default:
		return nil
	}
}

// finish is called once, when the main process has ended.
func (s *streams) finish() error {
	if s == nil {
		return nil
	}
	close(s.ended)
	failures := []error{s.endInput()}
	for _, o := range s.outputs {
		failures = append(failures, o.Flush())
	}
	return errs.Join(failures...)
}

// flush returns once what has been written so far is copied, or ctx ends.
func (s *streams) flush(ctx context.Context) {
	if s == nil || len(s.outputs) == 0 {
		return
	}
	flushed := make(chan struct{})
	go func() {
		defer close(flushed)
		for _, o := range s.outputs {
			_ = o.Flush() // Wait reports it
		}
	}()
	select {
	case <-flushed:
	case <-ctx.Done():
	}
}

// flushLogs copies what has been written to the logs so far, and returns how many bytes
// they have dropped.
func (s *streams) flushLogs() int64 {
	if s == nil {
		return 0
	}
	return output.FlushLogs(s.outputs)
}

// detach stops the use of the caller's writers.
func (s *streams) detach() {
	if s == nil {
		return
	}
	for _, o := range s.outputs {
		o.Detach(writerTimeout)
	}
}

func (kernel) OpenLog(path string) (*os.File, error) {
	const flags = unix.O_RDWR | unix.O_APPEND | unix.O_CREAT | unix.O_NOFOLLOW | unix.O_NOCTTY | unix.O_CLOEXEC
	for {
		fd, err := unix.Open(path, flags, 0o600)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}
