package launch

import (
	"context"
	"path/filepath"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/sys"
)

// AwaitFileSystems returns once the file systems of the program's paths, and those of
// the state directory and the logs, have answered, or ctx has ended.
//
// A start runs on the calling thread, since the task inherits from it, and could not be
// abandoned if a file system hung. So another goroutine asks first.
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
			questions = append(questions, question{StepSandbox, r.path})
		}
		for _, path := range p.candidates() {
			questions = append(questions, question{StepExec, p.fromDir(path)})
		}
	}

	if questions = slices.DeleteFunc(questions, func(q question) bool { return q.path == "" }); len(questions) == 0 {
		return nil
	}

	var asked atomic.Int32
	_, err := sys.GetFromDisk(ctx, func() string { return questions[asked.Load()].path }, func() (struct{}, error) {
		for i, q := range questions {
			asked.Store(int32(i))
			if exists := askFileSystem(q.path); exists && q.step == StepExec && checkProgram(q.path) == nil {
				break // the rest of PATH is not looked at
			}
		}
		return struct{}{}, nil
	}, nil)
	return Fail(questions[asked.Load()].step, err)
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
