package taskstate

import (
	"slices"
	"strings"

	"github.com/corral/corral/internal/cgfs"
)

// maxMarks bounds the lists in cgfs.AttrKilled and cgfs.AttrEnding.
const maxMarks = 16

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
	n, _ := t.ReadOOMKills(cg)
	return n
}

// ReadOOMKills is OOMKills, and also says why a counter could not be read.
func (t *Task) ReadOOMKills(cg *cgfs.Group) (int, error) {
	if cg == nil || t.Cgroup == nil || t.Cgroup.OOMKills == Unknown {
		return Unknown, nil
	}
	n, err := cg.OOMKills()
	if err != nil {
		return Unknown, err
	}
	// On v1 the count falls when a child cgroup is removed.
	return int(max(int64(n)-t.Cgroup.OOMKills, Unknown)), nil
}

// MarkKilled notes that the task id is about to be sent SIGKILL on purpose.
func MarkKilled(cg *cgfs.Group, id string) error { return addMark(cg, cgfs.AttrKilled, id) }

// MarkedKilled reports whether MarkKilled was called.
func MarkedKilled(cg *cgfs.Group, id string) (bool, error) {
	list, err := cg.Attr(cgfs.AttrKilled)
	return slices.Contains(strings.Fields(list), id), err
}

// MarkEnding notes why the task id is about to be ended.
func MarkEnding(cg *cgfs.Group, id string, why Reason) error {
	return addMark(cg, cgfs.AttrEnding, id+":"+string(why))
}

// MarkedEnding returns the weightiest reason that MarkEnding was given, or "".
func MarkedEnding(cg *cgfs.Group, id string) (why Reason, err error) {
	list, err := cg.Attr(cgfs.AttrEnding)
	for mark := range strings.FieldsSeq(list) {
		text, ok := strings.CutPrefix(mark, id+":")
		if r := Reason(text); ok && (r == Stopped || r.Limit()) {
			why = why.Then(r)
		}
	}
	return why, err
}

func addMark(cg *cgfs.Group, attr, mark string) error {
	list, err := cg.Attr(attr)
	marks := strings.Fields(list)
	if err != nil || slices.Contains(marks, mark) {
		return err
	}
	marks = append(marks[max(0, len(marks)+1-maxMarks):], mark)
	return cg.SetAttr(attr, strings.Join(marks, " "))
}
