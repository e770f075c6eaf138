package taskstate

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/proc"
)

func FuzzCommandFile(f *testing.F) {
	for _, name := range []string{"command.7.100.9.120.33", "command.7.100.1.0.0", "command.7.100.9.120.33.bak", "command.log", "task.json"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		main, command, ok := parseCommandFile(name)
		if ok {
			must.Eq(t, name, commandFile(main, command))
			must.Greater(t, 1, command.PID)
		}
		if name == "command.7.100.9.120.33" { // a stored format
			must.True(t, ok)
			must.Eq(t, proc.ID{PID: 7, Start: 100}, main)
			must.Eq(t, proc.ID{PID: 9, Start: 120, Inode: 33}, command)
		}
	})
}
