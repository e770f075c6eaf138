package taskstate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/corral/corral/procs/sandbox"
)

// Setting is what a second command has in common with its task.
type Setting struct {
	Dir         string          `json:"dir,omitempty"`
	NetNS       string          `json:"netns,omitempty"`
	OOMScoreAdj *int            `json:"oom_score_adj,omitempty"`
	User        *User           `json:"user,omitempty"`
	Rlimits     []Rlimit        `json:"rlimits,omitempty"`
	Sandbox     *sandbox.Policy `json:"sandbox,omitempty"`

	later []byte // all of it, if it has a field that this version does not know
}

type plainSetting Setting

// UnmarshalJSON keeps what it does not know, since that may be a restriction.
func (s *Setting) UnmarshalJSON(data []byte) error {
	strict := json.NewDecoder(bytes.NewReader(data))
	strict.DisallowUnknownFields()
	if *s = (Setting{}); strict.Decode((*plainSetting)(s)) == nil {
		return nil
	}
	*s = Setting{later: bytes.Clone(data)}
	return json.Unmarshal(data, (*plainSetting)(s))
}

// MarshalJSON loses nothing that UnmarshalJSON was given.
func (s *Setting) MarshalJSON() ([]byte, error) {
	if s.later != nil {
		return s.later, nil
	}
	return json.Marshal((*plainSetting)(s))
}

// Understood fails if a command run with s might be less confined than its task.
func (s *Setting) Understood() error {
	if s.later != nil {
		return fmt.Errorf("%w: it has a setting from a later version: %w", ErrFormat, errors.ErrUnsupported)
	}
	return nil
}

// User is a set of credentials.
type User struct {
	UID    uint32   `json:"uid"`
	GID    uint32   `json:"gid"`
	Groups []uint32 `json:"groups,omitempty"`
}

// Rlimit is a resource limit. Its numbers are stored as strings, since many
// JSON readers would round the one that means no limit.
type Rlimit struct {
	Resource string `json:"resource"`
	Soft     uint64 `json:"soft,string"`
	Hard     uint64 `json:"hard,string"`
}

// CopyPolicy checks a policy, and returns a copy that shares nothing with it.
func CopyPolicy(p *sandbox.Policy) (copied *sandbox.Policy, err error) {
	if err := p.Validate(); p == nil || err != nil {
		return nil, err
	}
	data, err := json.Marshal(p)
	if err == nil {
		err = json.Unmarshal(data, &copied)
	}
	return copied, err
}
