package main

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/procs/procstest"
)

func TestBadInput(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		for args, message := range map[string]string{
			"":                                "usage",
			"fly":                             `no command is named "fly"`,
			"ps a":                            "usage: driver ps",
			"start a":                         "usage: driver start",
			"start a --":                      "usage: driver start",
			"start ../a server":               "task name",
			"rm -f ..":                        "task name",
			"logs ../..":                      "task name",
			"start -memory=lots a server":     "-memory",
			"start -pids=9999999 a server":    "PidsMax",
			"start -cpu-quota=NaN a server":   "-cpu-quota",
			"start -cores=-1 a server":        "-cores",
			"start -cores=1 -cpus=1 a server": "not both",
			"start -env=A a server":           "NAME=VALUE",
			"start -memory= a server":         "empty",
			"start -pids= a server":           "empty",
			"start -cpus= a server":           "empty",
			"start -user= a server":           "empty",
			"start -dir= a server":            "empty",
			"start a -memory=64M server":      "flags come before",
			"start -bridge=br0 a server":      "need -address",
			"signal a NOPE":                   "NOPE",
			"stop -grace=-1s a":               "negative",
			"stop a":                          "no task is named a",
			"wait a":                          "no task is named a",
			"rm a":                            "no task is named a",
		} {
			r.fails(message, strings.Fields(args)...)
		}
		must.SliceEmpty(t, r.cgroups.Writes())
		must.Eq(t, "[]\n", r.ok("ps", "-json"))
		must.Eq(t, `{"tasks":[],"cgroups":[],"namespaces":[]}`+"\n", r.ok("gc", "-json"))
		must.StrContains(t, r.ok("start", "-h"), "-best-effort")
	})
}

func TestSignalEndsLogsThatNobodyReads(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		r.start("a", procstest.Script{Stdout: "hello\n"})
		ctx, cancel := context.WithCancel(r.ctx)
		unread, stdout := io.Pipe()
		defer unread.Close()
		go func() {
			_, _ = unread.Read(make([]byte, 1))
			cancel()
		}()
		c := cli{stdout: stdout, stderr: stdout, machine: r.findMachine}
		must.Eq(t, failed, c.run(ctx, []string{"-state", r.dir, "logs", "a"}))
	})
}
