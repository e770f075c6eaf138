package procs

import "github.com/corral/corral/internal/sys"

// When many tasks end at once, only a few are looked into at a time.
var turns = sys.NewTurns(4)

func inTurn(f func()) { turns.Do(f) }
