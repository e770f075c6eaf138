package main

import (
	"encoding/json"
	"os"
	"os/exec"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

// isolate times /usr/bin/true from its start to its exit, with new PID, IPC, UTS and
// mount namespaces, a new root, /usr, /proc, /dev and /tmp.
func isolate(w *worker) {
	const bundle, root = "/run/bundle", "/run/bundle/rootfs"
	check(os.MkdirAll(root, 0o755))
	for _, link := range []string{"bin", "lib", "lib64"} {
		check(os.Symlink("usr/"+link, root+"/"+link))
	}
	// crun refuses a hybrid host even with no cgroup. The mounts are this worker's own.
	_ = unix.Unmount("/sys/fs/cgroup/unified", unix.MNT_DETACH)
	argv := func(l *lap) []string {
		if l.rehearsal {
			return []string{"/usr/bin/sh", "-c", "set -- /proc/[0-9]*; test $# -le 2 -a ! -e /etc -a -c /dev/null -a -d /dev/pts -a ! -w /usr && : >/tmp/f"}
		}
		return []string{"/usr/bin/true"}
	}
	ours := func(user, helper string) contender {
		return contender{"", func(l *lap) {
			spec := procs.Spec{Argv: argv(l), User: user, Helper: helper, Sandbox: &sandbox.Policy{Isolation: &sandbox.Isolation{
				PID: true, IPC: true, UTS: true, Root: root,
				Mounts: []sandbox.Mount{{Source: "/usr", Target: "/usr", ReadOnly: true}, {Type: sandbox.Dev, Target: "/dev"}, {Type: sandbox.Tmpfs, Target: "/tmp"}},
			}}}
			var task *procs.Task
			l.time(func() {
				task = must(procs.Start(w.ctx, spec))
				expect(must(task.Wait(w.ctx)).Code == 0, "the task failed")
			})
			must(task.Stop(w.ctx, nil, 0))
			check(task.Close())
		}}
	}
	peer := func(name string, args func(argv []string) []string) contender {
		return contender{name, func(l *lap) {
			cmd := exec.Command(name, args(argv(l))...)
			cmd.Stderr = os.Stderr
			l.time(func() { check(cmd.Run()) })
		}}
	}
	for _, name := range []string{"bwrap", "crun"} {
		if _, err := exec.LookPath(name); err != nil {
			emit(cost("isolate", "not run: "+err.Error()))
			return
		}
	}
	r := schedule{rounds: 61, idle: spaced.idle}.race(
		ours("nobody", ""), ours("nobody", w.program("helper")),
		peer("bwrap", func(argv []string) []string {
			return append([]string{
				"--unshare-pid", "--unshare-ipc", "--unshare-uts", "--bind", root, "/",
				"--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp",
			}, argv...)
		}),
		peer("crun", func(argv []string) []string {
			check(os.WriteFile(bundle+"/config.json", must(json.Marshal(crunConfig(argv))), 0o644))
			return []string{"--cgroup-manager=disabled", "--root=/run/crun", "run", "--no-new-keyring", "--bundle", bundle, w.name()}
		}))
	emit(compare("`/usr/bin/true` isolated, start to exit", r[0], result{}, r[2]),
		compare("The same against crun", r[0], result{}, r[3]))
	note("through a dedicated helper: %v", r[1])
}

func crunConfig(argv []string) specs.Spec {
	return specs.Spec{
		Version: "1.0.0", Root: &specs.Root{Path: "rootfs"}, Process: &specs.Process{Args: argv, Cwd: "/"},
		Mounts: []specs.Mount{
			{Destination: "/usr", Type: "bind", Source: "/usr", Options: []string{"rbind", "ro"}},
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs"},
			{Destination: "/dev/pts", Type: "devpts", Source: "devpts"},
			{Destination: "/tmp", Type: "tmpfs", Source: "tmpfs"},
		},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: "pid"}, {Type: "ipc"}, {Type: "uts"}, {Type: "mount"}}},
	}
}
