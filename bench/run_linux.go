package main

import (
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs"
)

const (
	nobody   = 65534
	oomScore = 500
)

// realTask is what drivers run: another user, an OOM score and an rlimit.
func realTask(argv []string) procs.Spec {
	return procs.Spec{Argv: argv, User: "nobody", OOMScoreAdj: new(oomScore), Rlimits: []procs.Rlimit{{Resource: "nofile", Soft: 512, Hard: 512}}}
}

func asNobody() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody, Groups: []uint32{nobody}}}
}

// startAsPeer does as much of realTask as os/exec can, before a peer moves the process.
func startAsPeer(argv []string) *exec.Cmd {
	cmd := &exec.Cmd{Path: argv[0], Args: argv, Env: []string{}, SysProcAttr: asNobody()}
	check(cmd.Start())
	write("/proc/"+strconv.Itoa(cmd.Process.Pid)+"/oom_score_adj", strconv.Itoa(oomScore))
	return cmd
}

// runV2 times /bin/true from its start to its exit, in a cgroup that exists.
func runV2(w *worker) {
	parent, argv := w.parents[needV2], []string{"/bin/true"}
	inCgroup := func(who string, run func(l *lap, g *cgroupslib.Group)) contender {
		return contender{who, func(l *lap) {
			g := must(parent.Create(w.ctx, w.name(), cgroupslib.Limits{}))
			run(l, g)
			check(g.Remove(w.ctx))
		}}
	}
	ours := func(helper, stateDir string) contender {
		return inCgroup("", func(l *lap, g *cgroupslib.Group) {
			spec := realTask(argv)
			spec.Cgroup, spec.Helper, spec.StateDir = g, helper, stateDir
			if l.rehearsal {
				spec.Argv = []string{"/bin/sh", "-c", `test "$(id -u) $(cat /proc/self/oom_score_adj) $(ulimit -n)" = "65534 500 512" && grep -q ` + g.String() + " /proc/self/cgroup"}
			}
			l.time(func() {
				task := must(procs.Start(w.ctx, spec))
				expect(must(task.Wait(w.ctx)).Code == 0, "the task failed")
				check(task.Close())
			})
			if stateDir != "" {
				check(procs.Destroy(w.ctx, stateDir))
			}
		})
	}
	// open is not timed. The process may have ended by the time that add has its turn.
	mover := func(who string, open func(dir string) (add func(pid int) error)) contender {
		return inCgroup(who, func(l *lap, g *cgroupslib.Group) {
			add := open(g.Dir(""))
			l.time(func() {
				cmd := startAsPeer(argv)
				check(add(cmd.Process.Pid))
				check(cmd.Wait())
			})
		})
	}
	cloner := func(who string, run func(*syscall.SysProcAttr)) contender {
		return inCgroup(who, func(l *lap, g *cgroupslib.Group) {
			l.time(func() {
				attr := asNobody()
				attr.UseCgroupFD, attr.CgroupFD = true, must(unix.Open(g.Dir(""), unix.O_PATH|unix.O_CLOEXEC, 0))
				run(attr)
				unix.Close(attr.CgroupFD)
			})
		})
	}
	// This program links every peer, whose init functions would run in its own helper.
	helper := w.program("helper")
	r := schedule{rounds: 61, idle: spaced.idle}.race(
		ours("", ""), ours(helper, ""), ours(helper, "/run/state"), ours(helper, w.scratch+"/state"),
		cloner("", func(attr *syscall.SysProcAttr) { must(unix.Wait4(forkExec(argv, attr), nil, 0, nil)) }),
		cloner("os/exec with `UseCgroupFD`", func(attr *syscall.SysProcAttr) {
			check((&exec.Cmd{Path: argv[0], Args: argv, Env: []string{}, SysProcAttr: attr}).Run())
		}),
		mover(containerd, func(dir string) func(int) error {
			m := containerdV2(dir)
			return func(pid int) error { return m.AddProc(uint64(pid)) }
		}),
		mover(opencontainers, func(dir string) func(int) error {
			m := ociV2(dir)
			return func(pid int) error { return m.AddPid("", pid) }
		}))
	floor, movers := r[4], r[6:]
	emit(compare("`/bin/true` in a v2 cgroup, start to exit", r[0], floor, movers...),
		compare("The same against a clone into the cgroup", r[0], floor, r[5]),
		compare("The same supervised, with its state in memory", r[2], floor, movers...),
		compare("The same supervised, with its state on a disk", r[3], floor, movers...))
	note("through a dedicated helper: %v", r[1])
}
