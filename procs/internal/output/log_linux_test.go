package output

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newWriter(t must.T, dir string, log Log) *logWriter {
	fd, err := OpenDir(dir)
	must.NoError(t, err)
	_, err = log.Prepare(fd)
	must.NoError(t, err)
	return &logWriter{Log: log, dir: fd, file: -1}
}

func atOnce() (bool, error) { return true, nil }

func TestLogKeepsTheEndOfTheOutput(t *testing.T) {
	top := t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		dir, err := os.MkdirTemp(top, "")
		must.NoError(r, err)
		size, files := rapid.IntRange(1, 20).Draw(r, "size"), rapid.IntRange(1, 4).Draw(r, "files")
		all := ""
		for _, run := range rapid.SliceOfN(rapid.SliceOfN(rapid.StringMatching("[ab\n]{0,12}"), 0, 4), 1, 3).Draw(r, "runs") {
			w := newWriter(r, dir, Log{"out", int64(size), files})
			for _, text := range run {
				_, _ = w.Write([]byte(text))
				all += text
			}
			w.close()
		}
		want := all[max(0, (len(all)+size-1)/size-files)*size:]
		lines := rapid.IntRange(-1, 6).Draw(r, "lines")
		if list := slices.Collect(strings.Lines(want)); lines >= 0 {
			want = strings.Join(list[max(0, len(list)-lines):], "")
		}
		var got strings.Builder
		must.NoError(r, ReadLog(t.Context(), dir+"/out", &got, lines, atOnce))
		must.Eq(r, want, got.String())
	})
}

func TestSpliceCountsWhatDoesNotFit(t *testing.T) {
	shortage.OnDisk(t, "disk", func(t *testing.T, d *shortage.Disk) {
		from, to, err := os.Pipe()
		must.NoError(t, err)
		defer from.Close()
		defer to.Close()
		_, err = unix.FcntlInt(to.Fd(), unix.F_SETPIPE_SZ, bigPipe)
		must.NoError(t, err)
		data := bytes.Repeat([]byte("0123456789"), 30_000)
		_, err = to.Write(data)
		must.NoError(t, err)
		dir := d.Dir(t)
		w := newWriter(t, dir, Log{"out", 1 << 20, 1})
		defer w.close()
		d.LimitBlocks(t, 2)

		must.Eq(t, len(data), w.splice(int(from.Fd())))
		kept, err := os.ReadFile(dir + "/out")
		must.NoError(t, err)
		must.Eq(t, data[:2*os.Getpagesize()], kept)
		must.Eq(t, len(data)-len(kept), int(w.dropped.Load()))
	})
}

func TestFloodedLogNeedsNoFreeDescriptor(t *testing.T) {
	testenv.Root(t) // a plain user may have had all the large pipes that it can
	from, to, err := os.Pipe()
	must.NoError(t, err)
	defer to.Close()
	_, err = unix.FcntlInt(to.Fd(), unix.F_SETPIPE_SZ, bigPipe)
	must.NoError(t, err)
	dir := t.TempDir()
	fd, err := OpenDir(dir)
	must.NoError(t, err)
	c := Log{"out", 200_000, 2}.Copier(from, fd)
	defer c.Close()
	copyOut := func(data []byte) {
		_, err := to.Write(data)
		must.NoError(t, err)
		must.Zero(t, FlushLogs([]*Copier{c}))
	}
	data := bytes.Repeat([]byte("0123456789"), 30_000)
	copyOut(data[:1]) // this opens the file

	lift := shortage.LimitDescriptors(t, 0)
	copyOut(data[1:])
	lift()
	older, err := os.ReadFile(dir + "/out.1")
	must.NoError(t, err)
	newer, err := os.ReadFile(dir + "/out")
	must.NoError(t, err)
	must.True(t, bytes.Equal(data, append(older, newer...)))
}

// Each line fills a file, so a reader meets a rotation at every step.
func TestReadingWhileItRotates(t *testing.T) {
	for _, files := range []int{1, 3, MaxFiles} {
		for range testenv.Rounds(2, 100) {
			const lines = 150
			dir := t.TempDir()
			w := newWriter(t, dir, Log{"out", 4, files})
			var done atomic.Bool
			go func() {
				for n := range lines {
					_, _ = fmt.Fprintf(w, "%03d\n", n)
				}
				w.close()
				done.Store(true)
			}()
			var got bytes.Buffer
			must.NoError(t, ReadLog(testenv.Context(t), dir+"/out", &got, -1, func() (bool, error) { return done.Load(), nil }))
			list := strings.Fields(got.String())
			must.True(t, slices.IsSorted(list) && len(slices.Compact(slices.Clone(list))) == len(list), must.Sprint(list))
			must.Eq(t, "149", list[len(list)-1])
			must.True(t, files < lines || len(list) == lines, must.Sprint(list))
			must.Eq(t, 0, w.dropped.Load())
		}
	}
}

func TestFewerFilesThanBefore(t *testing.T) {
	dir := t.TempDir()
	for _, files := range []int{5, 2} {
		w := newWriter(t, dir, Log{"out", 1, files})
		_, _ = w.Write([]byte("abcdef"))
		w.close()
		entries, err := os.ReadDir(dir)
		must.NoError(t, err)
		must.Len(t, files, entries)
	}
}
