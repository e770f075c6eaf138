package launch

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// AwaitFileSystems returns once the file systems of the program's paths, and those of
// the state directory and the logs, have answered, or ctx has ended.
//
// A start runs on the calling thread, since the task inherits from it, and a request
// that a FUSE server never answers cannot be interrupted. So another goroutine asks
// first, and is left behind if it gets stuck.
func (p *Program) AwaitFileSystems(ctx context.Context, stateDir string, logDirs []string) error {
	if ctx.Done() == nil {
		return nil
	}
	type question struct{ step, path string }
	questions := []question{{StepState, stateDir}, {StepHelper, p.Helper}}
	for _, dir := range logDirs {
		questions = append(questions, question{StepStdio, dir})
	}
	if p.task == 0 {
		questions = append(questions, question{netNSStep.name, string(p.NetNS)})
	}
	if iso := p.isolation(); iso != nil {
		questions = append(questions, question{mountsStep.name, iso.Root})
		for _, m := range iso.Mounts {
			questions = append(questions, question{mountsStep.name, m.Source})
		}
	}
	if !p.hasOwnRoot() { // else these are in what is above
		questions = append(questions, question{dirStep.name, string(p.Dir)})
		for _, r := range p.rules() {
			questions = append(questions, question{stepSandbox, r.path})
		}
		for _, path := range p.candidates() {
			questions = append(questions, question{StepExec, p.fromDir(path)})
		}
	}

	if questions = slices.DeleteFunc(questions, func(q question) bool { return q.path == "" }); len(questions) == 0 {
		return nil
	}

	var asked atomic.Int32
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		for i, q := range questions {
			asked.Store(int32(i))
			if exists := askFileSystem(q.path); exists && q.step == StepExec && checkProgram(q.path) == nil {
				return // the rest of PATH is not looked at
			}
		}
	}()
	select {
	case <-answered:
		return nil
	case <-ctx.Done():
		q := questions[asked.Load()]
		return Fail(q.step, fmt.Errorf("wait for the file system of %q: %w", q.path, ctx.Err()))
	}
}

// askFileSystem uses statfs, which no cache answers, on as much of path as exists.
func askFileSystem(path string) (exists bool) {
	var mount unix.Statfs_t
	for exists = true; unix.Statfs(path, &mount) == unix.ENOENT; exists = false {
		if path == filepath.Dir(path) {
			break
		}
		path = filepath.Dir(path)
	}
	return exists
}
