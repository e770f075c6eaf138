// Package taskstate defines what is stored about a task, in its handle and in
// its state directory, and how a task is tied to its cgroup. The caller and the
// supervisor share it, and may be different versions of the program.
package taskstate

import (
	"encoding/json"
	"errors"
	"fmt"
	"syscall"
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
}

// Supervisor is the parent of a task that has a state directory.
type Supervisor struct {
	Process  proc.ID `json:"process"`
	StateDir Text    `json:"state_dir"`
	EnvFD    int     `json:"env_fd"` // its descriptor of the task's environment
}

// Exit is the content of exit.json.
type Exit struct {
	Version  int       `json:"version"`
	ID       string    `json:"id"`
	Code     int       `json:"code"`
	Signal   int       `json:"signal"`
	Ended    time.Time `json:"ended"`
	OOMKills int       `json:"oom_kills"`
	Killed   bool      `json:"killed"` // on purpose; noted only if OOMKills > 0
}

// UnknownExit describes a task that has just ended, nobody knows how.
func (t *Task) UnknownExit() Exit {
	return Exit{Version: Version, ID: t.ID, Code: Unknown, OOMKills: Unknown, Ended: time.Now().UTC()}
}

// SetStatus fills in the code and the signal.
func (e *Exit) SetStatus(status syscall.WaitStatus) {
	e.Code, e.Signal = status.ExitStatus(), 0
	if status.Signaled() {
		e.Signal = int(status.Signal())
		e.Code = 128 + e.Signal
	}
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

// ParseExit decodes and checks an exit record.
func ParseExit(data []byte) (Exit, error) {
	e := Exit{Code: Unknown, OOMKills: Unknown} // a missing field is not a success
	if err := decode(data, &e); err != nil {
		return Exit{}, err
	}
	if e.ID == "" || e.Code < Unknown || e.Code > 255 || e.OOMKills < Unknown {
		return Exit{}, fmt.Errorf("%w: it describes no exit", ErrFormat)
	}
	return e, nil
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
