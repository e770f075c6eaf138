package launch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/procs/internal/taskstate"
	"github.com/corral/corral/procs/sandbox"
)

// Settings are what a command has in common with the task that it joins. Their JSON
// form is stored in the task's handle.
type Settings struct {
	Dir         taskstate.Text  `json:"dir,omitempty"`
	NetNS       taskstate.Text  `json:"netns,omitempty"`
	OOMScoreAdj *int            `json:"oom_score_adj,omitempty"`
	User        *User           `json:"user,omitempty"`
	Rlimits     []Rlimit        `json:"rlimits,omitempty"`
	Sandbox     *sandbox.Policy `json:"sandbox,omitempty"`
	Granted     []string        `json:"granted,omitempty"`
	Umask       *uint32         `json:"umask,omitempty"`
}

// A Program is what to run, and how. Fill it in with its Set methods, call
// [Program.Prepare], start it, and close it. A helper gets its exported fields.
type Program struct {
	Settings
	Files Table

	// Helper is the path of a binary to start the program through; "" is none unless
	// one is needed.
	Helper string

	// These are for this start alone.
	Path             string
	Search           []string // where to look for Path inside
	Argv, Env        []string
	Stdio            [3]FD
	Extra            []FD
	Terminal         bool // standard input becomes the controlling terminal
	Cgroup           *Cgroup
	NetNSFile        FD
	Ruleset          Ruleset
	Lifeline         [2]FD
	Namespaces       Namespaces
	MountPlans       []MountPlan
	Sealed, InitFile FD
	ResetOOMScore    bool // the caller's OOM score is negative, and the task's is to be 0
	IsSupervisor     bool // it starts with job.StopSignal blocked

	task        int // the main process of the task that this program joins, or 0
	taskRunning func() error
	root        int           // of an isolated task, while Landlock's paths are opened
	began       time.Time     // when the child was last let go
	rescue      func(pid int) // lets a child die that was killed in a frozen cgroup
}

// Store returns the settings of a program that has been prepared, for [Program.Join].
// Call it from the goroutine that starts the program.
func (p *Program) Store() (json.RawMessage, error) {
	settings := p.Settings
	if settings.NetNS == "" && inOwnNetNS() {
		settings.NetNS = threadNetNS
	}
	return json.Marshal(settings)
}

// Join makes the program a command beside the running task whose main process is pid,
// with that task's stored settings. Running fails once that process has ended.
func (p *Program) Join(pid int, stored json.RawMessage, running func() error) error {
	p.task, p.taskRunning = pid, running
	strict := json.NewDecoder(bytes.NewReader(stored))
	strict.DisallowUnknownFields() // an unknown one may be a restriction
	if err := strict.Decode(&p.Settings); err != nil {
		return fmt.Errorf("%w: it has a setting from a later version (%v): %w", taskstate.ErrFormat, err, errors.ErrUnsupported) //nolint:errorlint // only the text helps
	}
	return nil
}
