package procs_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

// logText is the path of a log, and prints as all that it holds.
type logText string

func (l logText) String() string {
	var text strings.Builder
	if err := procs.ReadLog(context.Background(), string(l), &text); err != nil {
		return err.Error()
	}
	return text.String()
}

func seq(from, to int) string {
	var text strings.Builder
	for n := from; n <= to; n++ {
		fmt.Fprintln(&text, n)
	}
	return text.String()
}

func TestLogRotates(t *testing.T) {
	eachPath(t, func(t *testing.T, spec procs.Spec) {
		dir, held := t.TempDir(), holdings()
		log := procs.Log{Path: dir + "/out", MaxBytes: 1000, MaxFiles: 3}
		spec.StdoutLog, spec.StderrLog = &log, new(log)
		spec.Argv = sh("echo 1; echo 2 >&2; echo 3 >/dev/stderr; echo 4 >/dev/stdout")
		wait(t, start(t, spec))
		spec.Argv = sh("seq 5 500")
		wait(t, start(t, spec))
		must.Eq(t, seq(1, 500), logText(log.Path).String())
		must.Eq(t, held, holdings())

		spec.Argv = sh("seq 501 20000")
		must.Eq(t, 0, wait(t, start(t, spec)).LogDropped)
		all := seq(1, 20000)
		files, err := filepath.Glob(dir + "/*")
		must.NoError(t, err)
		must.Eq(t, []string{log.Path, log.Path + ".1", log.Path + ".2"}, files)
		for _, file := range files {
			data, err := os.ReadFile(file)
			must.NoError(t, err)
			from := (len(all) - 1) / 1000 * 1000
			must.Eq(t, all[from:], string(data))
			all = all[:from]
		}

		spec.StderrLog, spec.Argv = &procs.Log{Path: dir + "/err"}, sh("echo out; echo err >&2")
		wait(t, start(t, spec))
		must.Eq(t, "err\n", logText(dir+"/err").String())
	})
}

func TestFloodedLog(t *testing.T) {
	withAndWithoutSupervisor(t, func(t *testing.T, spec procs.Spec) {
		dir, data := t.TempDir(), make([]byte, 3<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		must.NoError(t, os.WriteFile(dir+"/in", data, 0o600))
		spec.Argv, spec.StdoutLog = []string{"dd", "bs=512k", "if=" + dir + "/in"}, &procs.Log{Path: dir + "/out", MaxBytes: 100_001, MaxFiles: 20}
		must.Eq(t, 0, wait(t, start(t, spec)).LogDropped)
		must.True(t, logText(dir+"/out").String() == string(data[12*100_001:])) // it filled 32 files
	})
}

func TestLogOfATerminal(t *testing.T) {
	log := &procs.Log{Path: t.TempDir() + "/out"}
	wait(t, start(t, procs.Spec{Argv: sh("stty size"), Terminal: new(procs.TerminalSize), StdoutLog: log}))
	must.Eq(t, "24 80\r\n", logText(log.Path).String())
}

func TestLogGoesOnAfterClose(t *testing.T) {
	log := &procs.Log{Path: t.TempDir() + "/out"}
	task := start(t, procs.Spec{Argv: sh(onUSR1("echo later")), StdoutLog: log})
	await(t, logText(log.Path), "ready", 1)
	must.NoError(t, task.Close())
	must.ErrorIs(t, procs.ReadLog(t.Context(), log.Path, io.Discard, procs.Follow(task)), fs.ErrClosed)
	must.NoError(t, unix.Kill(task.PID(), unix.SIGUSR1))
	await(t, logText(log.Path), "later", 1)
}

func TestLogOfAnotherUser(t *testing.T) {
	testenv.Root(t)
	eachPath(t, func(t *testing.T, spec procs.Spec) {
		spec.StderrLog = &procs.Log{Path: t.TempDir() + "/err"}
		spec.Argv, spec.User, spec.Dir = sh("echo 1 >&2; echo 2 >/dev/stderr"), "65534", "/"
		must.Eq(t, 0, wait(t, start(t, spec)).Code)
		must.Eq(t, "1\n2\n", logText(spec.StderrLog.Path).String())
	})
}

func TestFollowLog(t *testing.T) {
	withAndWithoutSupervisor(t, func(t *testing.T, spec procs.Spec) {
		lines := rounds(5000, 50000, 50000)
		spec.StdoutLog = &procs.Log{Path: t.TempDir() + "/out", MaxBytes: 4096, MaxFiles: 1000}
		spec.Argv = sh(onUSR1(fmt.Sprint("seq ", lines)))
		task := start(t, spec)
		if spec.StateDir != "" {
			task = attach(t, task.Handle())
		}
		var out buffer
		done, ctx := make(chan error), testenv.Context(t)
		go func() { done <- procs.ReadLog(ctx, spec.StdoutLog.Path, &out, procs.Follow(task)) }()
		await(t, &out, "ready", 1)
		must.NoError(t, task.Signal(unix.SIGUSR1))
		must.NoError(t, <-done)
		must.True(t, out.String() == "ready\n"+seq(1, lines))

		var tail strings.Builder
		must.NoError(t, procs.ReadLog(ctx, spec.StdoutLog.Path, &tail, procs.Tail(2000), procs.Follow(task)))
		must.True(t, tail.String() == seq(lines-1999, lines))
	})
}

func TestLogOnAFullDisk(t *testing.T) {
	shortage.OnDisk(t, "disk", func(t *testing.T, d *shortage.Disk) {
		for _, dir := range []string{"", stateDir(t)} {
			log := &procs.Log{Path: d.Dir(t) + "/out", MaxBytes: 50000}
			lift := d.LimitBlocks(t, 2)
			exit := agreed(t, start(t, procs.Spec{Argv: sh("head -c 1000000 /dev/zero && exit 7"), StdoutLog: log, StateDir: dir}), dir)
			lift()
			must.Eq(t, 7, exit.Code)
			must.Positive(t, exit.LogDropped)
			must.Eq(t, 1000000, int(exit.LogDropped)+len(logText(log.Path).String()))
		}
	})
}

func TestLogCannotBeTurnedOnAnotherFile(t *testing.T) {
	for name, plant := range map[string]string{"symlink": "ln -s ../victim", "hard link": "ln ../victim", "FIFO": "mkfifo"} {
		t.Run(name, func(t *testing.T) {
			top := t.TempDir()
			must.NoError(t, os.Mkdir(top+"/logs", 0o700))
			must.NoError(t, os.WriteFile(top+"/victim", []byte("intact"), 0o600))
			spec := procs.Spec{Dir: top + "/logs", StdoutLog: &procs.Log{Path: top + "/logs/out", MaxBytes: 10, MaxFiles: 2}}
			spec.Argv = sh("rm out; " + plant + " out; " + plant + " out.1; seq 100")
			must.Eq(t, int64(len(seq(1, 100))), wait(t, start(t, spec)).LogDropped)
			mustFail(t, t.Context(), spec, "set up input and output", nil)
			must.Error(t, procs.ReadLog(t.Context(), spec.StdoutLog.Path, io.Discard))
			data, err := os.ReadFile(top + "/victim")
			must.NoError(t, err)
			must.Eq(t, "intact", string(data))
		})
	}
}

func TestBadLogs(t *testing.T) {
	path := t.TempDir() + "/out"
	for _, spec := range []procs.Spec{
		{StdoutLog: &procs.Log{}},
		{StdoutLog: &procs.Log{Path: path + "/"}},
		{StdoutLog: &procs.Log{Path: path, MaxBytes: -1}},
		{StderrLog: &procs.Log{Path: path, MaxFiles: 1001}},
		{StdoutLog: &procs.Log{Path: path}, Stdout: os.Stdout},
		{StdoutLog: &procs.Log{Path: path}, StderrLog: &procs.Log{Path: path, MaxFiles: 2}},
	} {
		spec.Argv = sleeper()
		mustFail(t, t.Context(), spec, "check spec", fs.ErrInvalid)
	}
	eachPath(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv, spec.StdoutLog = []string{"/no/such/program"}, &procs.Log{Path: path}
		mustFail(t, t.Context(), spec, procs.StepExec, fs.ErrNotExist)
		spec.Argv, spec.StderrLog = sleeper(), &procs.Log{Path: path + "-missing/err"}
		mustFail(t, t.Context(), spec, "set up input and output", fs.ErrNotExist)
		must.FileNotExists(t, path)
	})
	must.ErrorIs(t, procs.ReadLog(t.Context(), path, io.Discard), fs.ErrNotExist)
	for _, opt := range []procs.LogOption{procs.Tail(-1), procs.Follow(nil)} {
		must.ErrorIs(t, procs.ReadLog(t.Context(), path, io.Discard, opt), fs.ErrInvalid)
	}
}

// BenchmarkLog has dd write to a plain file and to a log, in lines and in blocks.
func BenchmarkLog(b *testing.B) {
	for _, size := range []struct{ write, total int }{{100, 20e6}, {4096, 128 << 20}, {64 << 10, 128 << 20}} {
		for _, to := range []string{"file", "log", "supervised-file", "supervised-log"} {
			b.Run(fmt.Sprint(size.write, "/", to), func(b *testing.B) {
				b.SetBytes(int64(size.total))
				for b.Loop() {
					dir := b.TempDir()
					spec := procs.Spec{Argv: []string{"dd", "if=/dev/zero", fmt.Sprint("bs=", size.write), fmt.Sprint("count=", size.total/size.write)}}
					if strings.HasSuffix(to, "file") {
						file, err := procs.OpenLog(dir + "/out")
						must.NoError(b, err)
						spec.Stdout = file
					} else {
						spec.StdoutLog = &procs.Log{Path: dir + "/out"}
					}
					if strings.HasPrefix(to, "supervised") {
						spec.StateDir = dir + "/state"
					}
					must.Eq(b, 0, wait(b, start(b, spec)).LogDropped)
					b.StopTimer()
					if file, ok := spec.Stdout.(*os.File); ok {
						file.Close()
					}
					must.NoError(b, os.RemoveAll(dir))
					b.StartTimer()
				}
			})
		}
	}
}
