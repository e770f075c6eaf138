//go:build !linux

package cgfake

import "github.com/corral/corral/internal/proc"

// inSessions finds nothing: only on Linux can a real process be a member.
func inSessions(map[int]*task) []proc.Stat { return nil }
