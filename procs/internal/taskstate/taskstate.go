// Package taskstate defines what is stored about a task, in its handle and in
// its state directory, and how a task is tied to its cgroup. The caller and the
// supervisor share it, and may be different versions of the program.
package taskstate

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/proc"
)

const (
	// Version changes when an older reader could no longer ignore what is new.
	Version = 1

	// MaxSize bounds a record. The largest sandbox policy takes about 4 MiB.
	MaxSize = 32 << 20

	// Unknown stands for an exit code or a count that cannot be known.
	Unknown = -1
)

// The files of a state directory.
const (
	TaskFile = "task.json"
	ExitFile = "exit.json"
)

// ErrFormat is a record that is damaged, or from a later version.
var ErrFormat = errors.New("unreadable task record")

// Task is a handle, and the content of task.json.
type Task struct {
	Version    int         `json:"version"`
	ID         string      `json:"id"` // random; a restart gets another
	Process    proc.ID     `json:"process"`
	Started    time.Time   `json:"started,omitzero"`
	Cgroup     *Cgroup     `json:"cgroup,omitempty"`
	Supervisor *Supervisor `json:"supervisor,omitempty"`
	Init       *proc.ID    `json:"init,omitempty"` // of its PID namespace

	// Setting is package launch's. It is kept whole, whatever version wrote it.
	Setting json.RawMessage `json:"setting,omitempty"`
}

// Adopted reports whether the task was started some other way, and so has no Setting.
func (t *Task) Adopted() bool { return t.Setting == nil || string(t.Setting) == "null" }

// Cgroup is where a task runs.
type Cgroup struct {
	Ref       cgfs.Ref `json:"ref"`
	Exclusive bool     `json:"exclusive"` // it had the cgroup to itself at the start
	OOMKills  int64    `json:"oom_kills"` // the count at the start, or Unknown

	// For a task that is Exclusive, either nothing had run in the cgroup, or Usage is what
	// it had counted and Memory the bytes that it still held.
	Unused bool     `json:"unused,omitempty"`
	Usage  Baseline `json:"usage,omitzero"`
	Memory uint64   `json:"memory,omitempty"`
}

// Supervisor is the parent of a task that has a state directory.
type Supervisor struct {
	Process  proc.ID `json:"process"`
	StateDir Text    `json:"state_dir"`
	EnvFD    int     `json:"env_fd"` // its descriptor of the task's environment, and later of an exit that it cannot write
}

// ParseTask decodes and checks a handle.
func ParseTask(data []byte) (*Task, error) {
	t := new(Task)
	if err := decode(data, t); err != nil {
		return nil, err
	}
	whole := func(id proc.ID) bool { return id.Boot != "" && id.PID > 1 }
	if s := t.Supervisor; t.ID == "" || !whole(t.Process) || t.Init != nil && !whole(*t.Init) || s != nil && (!whole(s.Process) || s.StateDir == "") {
		return nil, fmt.Errorf("%w: it names no task", ErrFormat)
	}
	return t, nil
}

// decode reads the version first: a later one may give any field another type.
func decode(data []byte, into any) error {
	if len(data) > MaxSize {
		return fmt.Errorf("%w: larger than %d bytes", ErrFormat, MaxSize)
	}
	var head struct{ Version int }
	err := json.Unmarshal(data, &head)
	switch {
	case err != nil:
	case head.Version > Version:
		err = fmt.Errorf("version %d is newer than this program, which reads up to %d: %w", head.Version, Version, errors.ErrUnsupported)
	case head.Version < 1:
		err = errors.New("no version")
	default:
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrFormat, err)
	}
	return nil
}
