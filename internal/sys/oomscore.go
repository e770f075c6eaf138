package sys

import (
	"os"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/errs"
)

// The range of oom_score_adj: from never killed to killed first.
const MinOOMScore, MaxOOMScore = -1000, 1000

// CheckOOMScore refuses a score that is out of range.
func CheckOOMScore(score int) error {
	if score < MinOOMScore || score > MaxOOMScore {
		return errs.Invalidf("want %d to %d", MinOOMScore, MaxOOMScore)
	}
	return nil
}

// OOMScoreFile returns the path of a process's oom_score_adj.
func OOMScoreFile(pid int) string { return "/proc/" + strconv.Itoa(pid) + "/oom_score_adj" }

// OOMScore reads a process's oom_score_adj.
func OOMScore(pid int) (int, error) {
	data, err := os.ReadFile(OOMScoreFile(pid))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(data)))
}
