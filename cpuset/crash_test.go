package cpuset_test

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testenv"
)

// A tap is called before each change to a hierarchy, and can refuse it.
type tap func(change string) error

type tappedFS struct {
	cgfs.FS
	tap tap
}

type tappedDir struct {
	cgfs.Dir
	tap tap
}

func (t tap) open(d cgfs.Dir, err error) (cgfs.Dir, error) {
	if err != nil {
		return nil, err
	}
	return tappedDir{d, t}, nil
}

func (t tap) change(what string, do func() error) error {
	if err := t(what); err != nil {
		return err
	}
	return do()
}

func (f *tappedFS) OpenDir(path string) (cgfs.Dir, error) { return f.tap.open(f.FS.OpenDir(path)) }
func (d tappedDir) OpenDir(name string) (cgfs.Dir, error) { return d.tap.open(d.Dir.OpenDir(name)) }

func (f *tappedFS) Rmdir(dir string) error {
	return f.tap.change("rmdir "+path.Base(dir), func() error { return f.FS.Rmdir(dir) })
}

func (d tappedDir) Mkdir(name string) error {
	return d.tap.change("mkdir "+name, func() error { return d.Dir.Mkdir(name) })
}

func (d tappedDir) Rmdir(name string) error {
	return d.tap.change("rmdir "+name, func() error { return d.Dir.Rmdir(name) })
}

func (d tappedDir) Write(name, value string) error {
	return d.tap.change("write "+name, func() error { return d.Dir.Write(name, value) })
}

func (d tappedDir) SetAttr(name, value string) error {
	return d.tap.change("set "+name, func() error { return d.Dir.SetAttr(name, value) })
}

// tapped returns the parent as seen through a tap.
func (r *rig) tapped(t tap) *cgroupslib.Group {
	parent := (*cgfs.Group)(r.parent)
	nodes := slices.Clone(parent.Nodes())
	for i, n := range nodes {
		hierarchy := *n.Hierarchy
		hierarchy.FS = &tappedFS{hierarchy.FS, t}
		nodes[i].Hierarchy = &hierarchy
	}
	return (*cgroupslib.Group)(cgfs.NewGroup(parent.Host(), nodes...))
}

func TestWritesDoNotDependOnTheNumberOfTasks(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		var changes []string
		r.open().parent = r.tapped(func(change string) error {
			changes = append(changes, change)
			return nil
		})
		r.open()
		cycle := func() []string {
			changes = nil
			r.reserve("db", r.last)
			r.release("db")
			return changes
		}
		alone := cycle()
		must.SliceContains(r, alone, "write cpuset.cpus")
		for i := range testenv.Rounds(10, 400) {
			r.share(fmt.Sprint("web", i))
		}
		if r.all.Len() > 2 {
			_, _, err := r.p.ReserveFunc(r.ctx, "other", pickFirst, noLimits)
			must.NoError(r, err)
		}
		must.Eq(r, alone, cycle())

		changes = nil
		r.open().reconcile(nil)
		must.SliceEmpty(r, changes)
	})
}

// A process that can change nothing more, not even to undo, is as good as dead.
func TestOpenRepairsAfterACrashAtEveryStep(t *testing.T) {
	limits := cgroupslib.Limits{PidsMax: cgroupslib.Max(50)}
	check := func(r *rig) {
		var clean []string
		for steps, crashed := 0, true; crashed; steps++ {
			left, last := steps, "the end"
			crashed = false
			p, err := cpuset.OpenPartition(r.ctx, r.tapped(func(change string) error {
				if left--; left >= 0 {
					return nil
				} else if !crashed {
					crashed, last = true, change
				}
				return syscall.EIO
			}))
			if err == nil {
				_, _ = p.Share(r.ctx, "web", limits)
				_, _ = p.Reserve(r.ctx, "db", r.last, limits)
				_ = p.Release(r.ctx, "web")
				_ = p.Release(r.ctx, "db")
			}
			when := must.Sprintf("after a crash at step %d, before %s", steps, last)

			// Each task is whole, or not there at all.
			status := r.open().status()
			for _, name := range []string{"web", "db"} {
				g, err := r.p.Group(name)
				if _, reserved := status.Reserved[name]; !reserved && !slices.Contains(status.Sharing, name) {
					must.ErrorIs(r, err, fs.ErrNotExist, when)
					continue
				}
				must.NoError(r, err, when)
				must.Len(r, len((*cgfs.Group)(r.parent).Nodes()), (*cgfs.Group)(g).Nodes(), when)
				got, err := g.Limits()
				must.NoError(r, err, when)
				must.True(r, got.PidsMax == limits.PidsMax, when)
				same(r, map[string]cpuset.Set{"web": status.Shared, "db": r.last}[name], r.cpus(g))
				r.release(name)
			}
			if clean == nil {
				clean = r.tree()
			}
			must.Eq(r, clean, r.tree(), when)
		}
	}
	t.Run("real", func(t *testing.T) {
		if r := realRig(t); r.v2() || !testenv.InGuest() || testenv.Rounds(0, 1) == 1 {
			check(r)
		} else {
			t.Skip("v1 takes too many steps for a guest")
		}
	})
	if testenv.InGuest() {
		return // a fake is the same everywhere
	}
	onFakes(t, check)
	t.Run("borrowed", func(t *testing.T) {
		onFakes(t, func(r *rig) {
			var err error
			r.parent, err = r.host.OpenAt(r.parent.Location())
			must.NoError(r, err)
			check(r)
		})
	})
}

func TestOpenFinishesAnInterruptedOpen(t *testing.T) {
	for _, mode := range fakeModes {
		for steps := 0; ; steps++ {
			r, left := fakeRig(t, mode), steps
			_, err := cpuset.OpenPartition(r.ctx, r.tapped(func(string) error {
				if left--; left < 0 {
					return syscall.EIO
				}
				return nil
			}))
			web := r.open().share("web")
			same(t, r.last, r.cpus(r.reserve("db", r.last)))
			same(t, r.others, r.cpus(web))
			if err == nil {
				break
			}
		}
	}
}
