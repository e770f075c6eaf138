package launch

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/sys"
)

// StepOOMScore is the step of setting the OOM score.
const StepOOMScore = "set OOM score"

// The kernel keeps the score of a vfork child apart from that of its parent.
var oomScoreStep = step{StepOOMScore, (*Program).prepareOOMScore, (*Program).writeOOMScore}

// SetOOMScore sets oom_score_adj. With nil the program inherits the caller's, except
// that a negative one becomes 0.
func (p *Program) SetOOMScore(score *int) error {
	if p.OOMScoreAdj = score; score != nil {
		if err := sys.CheckOOMScore(*score); err != nil {
			return Fail(StepSpec, fmt.Errorf("OOM score %d: %w", *score, err))
		}
	}
	return nil
}

func (p *Program) prepareOOMScore() error {
	if p.OOMScoreAdj != nil {
		return nil
	}
	own, err := sys.OOMScore(os.Getpid())
	p.ResetOOMScore = own < 0
	return err
}

func (p *Program) setsOOMScore() bool { return p.OOMScoreAdj != nil || p.ResetOOMScore }

func (p *Program) writeOOMScore(s *script) error {
	if !p.setsOOMScore() {
		return nil
	}
	score := "0"
	if p.OOMScoreAdj != nil {
		score = strconv.Itoa(*p.OOMScoreAdj)
	}
	file := s.open("/proc/self/oom_score_adj", unix.O_WRONLY).result()
	s.call("to "+score, unix.SYS_WRITE, file, score, len(score)).explain(oomScoreCauses.explain)
	return nil
}

var oomScoreCauses = causes{unix.EACCES: "lowering a score takes CAP_SYS_RESOURCE"}
