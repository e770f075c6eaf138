package taskstate

import (
	"encoding/json"
	"fmt"
	"syscall"
	"time"

	"github.com/corral/corral/cgroupslib"
)

// Exit is the content of exit.json.
type Exit struct {
	Version    int       `json:"version"`
	ID         string    `json:"id"`
	Code       int       `json:"code"`
	Signal     int       `json:"signal"`
	Ended      time.Time `json:"ended"`
	OOMKills   int       `json:"oom_kills"`
	Killed     bool      `json:"killed"` // on purpose; noted only if OOMKills > 0
	Reason     Reason    `json:"reason,omitempty"`
	Usage      Usage     `json:"usage,omitzero"`
	LogDropped int64     `json:"log_dropped,omitempty"`
}

// Reason and its values are documented where package procs exports them.
type Reason string

// The reasons for a task's end.
const (
	Exited       = "exited"
	Signaled     = "signaled"
	Stopped      = "stopped"
	OutOfMemory  = "out_of_memory"
	TimedOut     = "timed_out"
	OutOfCPUTime = "out_of_cpu_time"
)

// Limit reports whether the reason is a time limit.
func (r Reason) Limit() bool { return r == TimedOut || r == OutOfCPUTime }

// Then returns the reason that stands when a task that is being ended for r, which may
// be "", gets another. The first limit that was reached outweighs all else.
func (r Reason) Then(next Reason) Reason {
	if r.Limit() || next == "" {
		return r
	}
	return next
}

// Usage is documented where package procs exports it.
type Usage struct {
	CPUTime    cgroupslib.Metric[time.Duration] `json:"cpu_time"`
	PeakMemory cgroupslib.Metric[uint64]        `json:"peak_memory"`
	IO         cgroupslib.IOStats               `json:"io,omitzero"`
}

// A Baseline is a Usage that encoding/json looks into only if there is one. Every supervisor
// decodes a Cgroup as it comes up, and few have a Baseline.
type Baseline Usage

// MarshalJSON encodes it as a Usage.
func (b Baseline) MarshalJSON() ([]byte, error) { return json.Marshal(Usage(b)) }

// UnmarshalJSON undoes MarshalJSON.
func (b *Baseline) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, (*Usage)(b)) }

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

// OOMKilled reports whether the main process itself fell to the OOM killer.
func (e *Exit) OOMKilled() bool {
	if e.Signal != int(syscall.SIGKILL) {
		return false
	}
	if e.Reason == "" { // the first release recorded none
		return e.OOMKills > 0 && !e.Killed
	}
	return e.Reason == OutOfMemory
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
