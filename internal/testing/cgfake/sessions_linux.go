package cgfake

import (
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/proc"
)

// inSessions returns the real processes of the given sessions.
func inSessions(sessions map[int]*task) (found []proc.Stat) {
	pids, _ := proc.PIDs() // the next refresh tries again
	for _, pid := range pids {
		if sid, _ := unix.Getsid(pid); sessions[sid] == nil {
			continue
		}
		if stat, err := proc.ReadStat(pid); err == nil && sessions[stat.Session] != nil {
			found = append(found, stat)
		}
	}
	return found
}
