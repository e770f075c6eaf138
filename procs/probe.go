package procs

import (
	"context"

	"github.com/corral/corral/procs/sandbox"
)

// Support says what the caller can ask of [Start] on this host.
type Support struct {
	Helper        bool `json:"helper"`          // the caller's binary can be its helper and supervisor
	Direct        bool `json:"direct"`          // a simple task needs no helper
	Terminal      bool `json:"terminal"`        // Spec.Terminal
	User          bool `json:"user"`            // Spec.User, for a user other than the caller's
	NetNS         bool `json:"netns"`           // Spec.NetNS
	LowerOOMScore bool `json:"lower_oom_score"` // any Spec.OOMScoreAdj, not only a higher one
	RaiseRlimits  bool `json:"raise_rlimits"`   // hard limits above the caller's
	Isolation     bool `json:"isolation"`       // sandbox.Isolation, without UserNS
	UserNS        bool `json:"user_ns"`         // sandbox.Isolation, with UserNS

	// ForeignExit is whether Wait can learn the status of a process that another
	// reaps: an adopted one, or one whose supervisor or starter has died.
	ForeignExit bool `json:"foreign_exit"`

	Sandbox sandbox.Support `json:"sandbox"`
}

// Probe finds out by trying, in children that run no program. It
// fails on a host without pidfds or a usable /proc.
func Probe(ctx context.Context) (Support, error) {
	return new(Host).Probe(ctx)
}

// Probe is the function [Probe], on h.
func (h *Host) Probe(ctx context.Context) (Support, error) {
	s, err := h.machine().Probe(ctx)
	return s, wrap("probe", "host", err)
}
