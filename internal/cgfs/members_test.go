package cgfs_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
)

// A lingerFS counts a process that it does not list, in every cgroup, until some time.
type lingerFS struct {
	cgfs.FS
	until time.Time
}

type lingerDir struct {
	cgfs.Dir
	until time.Time
}

type populatedFile struct{}

func (l lingerFS) OpenDir(path string) (cgfs.Dir, error) {
	dir, err := l.FS.OpenDir(path)
	return lingerDir{dir, l.until}, err
}

func (l lingerDir) Open(name string) (cgfs.File, error) {
	if name == "cgroup.events" && time.Now().Before(l.until) {
		return populatedFile{}, nil
	}
	return l.Dir.Open(name)
}

func (populatedFile) ReadAll([]byte) ([]byte, error) { return []byte("populated 1\nfrozen 0\n"), nil }
func (populatedFile) Close()                         {}

func TestAProcessThatHasEndedOccupiesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := cgrouptest.New(t, cgroupslib.V2)
		k := testcg.On(t, fake.Host())
		ended, busy := (*cgfs.Group)(k.Create("ended", cgroupslib.Limits{})), k.Create("busy", cgroupslib.Limits{})
		fake.AddProcess(busy)
		hierarchy := ended.Nodes()[0].Hierarchy
		kernel := hierarchy.FS
		defer func() { hierarchy.FS = kernel }()
		occupied := func(g *cgfs.Group, linger time.Duration) (bool, time.Duration) {
			begin := time.Now()
			hierarchy.FS = lingerFS{kernel, begin.Add(linger)}
			answer, err := g.Occupied(t.Context())
			must.NoError(t, err)
			return answer, time.Since(begin)
		}

		answer, _ := occupied(ended, 50*time.Millisecond)
		must.False(t, answer)
		answer, took := occupied(ended, time.Hour)
		must.True(t, answer)
		must.Eq(t, time.Second, took)
		answer, took = occupied((*cgfs.Group)(busy), time.Hour)
		must.True(t, answer)
		must.Zero(t, took)

		hierarchy.FS = lingerFS{kernel, time.Now().Add(50 * time.Millisecond)}
		report, err := k.Parent.Reconcile(t.Context(), func(context.Context) ([]string, error) { return nil, nil }, cgroupslib.WithGrace(0))
		must.NoError(t, err)
		must.Eq(t, []string{"ended"}, report.Removed)
		must.Eq(t, []string{"busy"}, report.InUse)
	})
}
