package procstest

import (
	"bytes"
	"io"
	"os"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/corral/corral/procs"
)

// streams are the input and output of a Process. Arrays are by descriptor.
type streams struct {
	stdin   io.Reader
	endRead func()
	files   [3]*os.File // the task's own copies
	writers [3]io.Writer
	logs    [3]*procs.Log

	// writing is held during a write to a writer, and guards writeErr.
	writing  chan struct{}
	writeErr error

	// The host's lock guards these.
	detached bool  // the Task that copies to the writers is closed
	dropped  int64 // by the logs
}

func isNil(stream any) bool {
	v := reflect.ValueOf(stream)
	return stream == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

func (p *Process) openStreams(undo *rollback) (err error) {
	s, spec := &p.streams, p.spec
	s.stdin, s.endRead, s.writing = strings.NewReader(""), func() {}, make(chan struct{}, 1)
	s.writers, s.logs = [3]io.Writer{nil, spec.Stdout, spec.Stderr}, [3]*procs.Log{nil, spec.StdoutLog, spec.StderrLog}
	if spec.Terminal != nil {
		s.writers[2], s.logs[2] = s.writers[1], s.logs[1]
	}
	undo.add(s.close)
	for fd, stream := range []any{spec.Stdin, s.writers[1], s.writers[2]} {
		if file, ok := stream.(*os.File); ok && file != nil {
			s.files[fd], err = duplicate(file, fd != 0)
		} else if s.logs[fd] != nil {
			err = prepareLog(s.logs[fd].Path, undo)
		}
		if err != nil {
			return err
		}
	}
	if s.files[0] != nil {
		spec.Stdin = s.files[0]
	}
	if !isNil(spec.Stdin) {
		in := &input{from: spec.Stdin, ended: make(chan struct{})}
		s.stdin, s.endRead = in, in.end
	}
	return nil
}

// An input reads the driver's reader only when the script does, and lets the script go
// when its process ends.
type input struct {
	from  io.Reader
	ended chan struct{}
	mu    sync.Mutex // held during a read that cannot block
}

func (in *input) end() {
	in.mu.Lock()
	defer in.mu.Unlock()
	close(in.ended)
}

func (in *input) Read(b []byte) (int, error) {
	var inMemory bool
	switch in.from.(type) {
	case *bytes.Buffer, *bytes.Reader, *strings.Reader: // the driver may reuse these after Wait
		inMemory = true
		in.mu.Lock()
		defer in.mu.Unlock()
	}
	if isClosed(in.ended) {
		return 0, procs.ErrGone
	} else if inMemory {
		return in.from.Read(b)
	}
	var n int
	buf, read := make([]byte, len(b)), make(chan error, 1)
	go func() {
		var err error
		n, err = in.from.Read(buf)
		read <- err
	}()
	select {
	case err := <-read:
		return copy(b, buf[:n]), err
	case <-in.ended:
		return 0, procs.ErrGone
	}
}

// A stream is one output of a Process.
type stream struct {
	p  *Process
	fd int
}

func (w stream) Write(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	s := &w.p.streams
	if s.files[w.fd] != nil {
		to, err := w.route(b)
		if err != nil {
			return 0, err
		}
		return w.await(b, to.Write)
	}
	select {
	case s.writing <- struct{}{}:
	case <-w.p.main.dead:
		return 0, procs.ErrGone
	}
	to, err := w.route(b)
	if err != nil {
		<-s.writing
		return 0, err
	}
	return w.await(b, func(b []byte) (int, error) {
		defer func() { <-s.writing }()
		if s.writeErr == nil { // after a failure the rest is discarded, and Wait reports it
			_, s.writeErr = to.Write(b)
		}
		return len(b), nil
	})
}

// await calls write, which may block, and lets the script go when its process ends.
func (w stream) await(b []byte, write func([]byte) (int, error)) (int, error) {
	var n int
	var err error
	b, written := bytes.Clone(b), make(chan struct{})
	go func() {
		defer close(written)
		n, err = write(b)
	}()
	select {
	case <-written:
		return n, err
	case <-w.p.main.dead:
		return 0, procs.ErrGone
	}
}

// route returns where the output is to go, or has written it to a log.
func (w stream) route(b []byte) (io.Writer, error) {
	p, s := w.p, &w.p.streams
	defer p.host.lock()()
	switch log := s.logs[w.fd]; {
	case !p.main.alive():
		return nil, procs.ErrGone
	case s.files[w.fd] != nil:
		return s.files[w.fd], nil
	case log == nil && (isNil(s.writers[w.fd]) || s.writers[w.fd] == io.Discard):
	case p.orphan:
		p.main.signal(signalNamed("SIGPIPE"))
		return nil, syscall.EPIPE
	case log != nil:
		s.dropped += int64(len(b) - p.host.logs.write(*log, b))
	case !s.detached:
		return s.writers[w.fd], nil
	}
	return io.Discard, nil
}

// flush waits for a write to a writer that is under way when the main process ends. Once
// the test is over, that gets a second.
func (s *streams) flush(over <-chan struct{}) error {
	s.endRead()
	select {
	case s.writing <- struct{}{}:
	case <-over:
		select {
		case s.writing <- struct{}{}:
		case <-time.After(time.Second):
			return nil
		}
	}
	defer func() { <-s.writing }()
	return s.writeErr
}

func (s *streams) close() {
	for _, file := range s.files {
		if file != nil {
			file.Close()
		}
	}
}
