package taskstate

import (
	"slices"
	"strings"

	"github.com/corral/corral/internal/cgfs"
)

// maxKilled bounds the list in cgfs.AttrKilled.
const maxKilled = 16

// CountOOMKills returns the cgroup's count, or Unknown.
func CountOOMKills(cg *cgfs.Group) int64 {
	n, err := cg.OOMKills()
	if err != nil {
		return Unknown
	}
	return int64(n)
}

// OOMKills returns the kills in cg, which may be nil, since the task started.
func (t *Task) OOMKills(cg *cgfs.Group) int {
	if cg == nil || t.Cgroup == nil || t.Cgroup.OOMKills == Unknown {
		return Unknown
	}
	// On v1 the count falls when a child cgroup is removed.
	return int(max(CountOOMKills(cg)-t.Cgroup.OOMKills, Unknown))
}

// Judge fills in what cg, which may be nil, knows about the task's end.
func (t *Task) Judge(cg *cgfs.Group, e *Exit) {
	if e.OOMKills = t.OOMKills(cg); e.OOMKills > 0 {
		e.Killed = slices.Contains(killed(cg), t.ID)
	}
}

// MarkKilled notes that the task id is about to be killed on purpose.
func MarkKilled(cg *cgfs.Group, id string) error {
	ids := killed(cg)
	if slices.Contains(ids, id) {
		return nil
	}
	ids = append(ids[max(0, len(ids)+1-maxKilled):], id)
	return cg.SetAttr(cgfs.AttrKilled, strings.Join(ids, " "))
}

func killed(cg *cgfs.Group) []string {
	list, _ := cg.Attr(cgfs.AttrKilled) // what cannot be read was not written either
	return strings.Fields(list)
}
