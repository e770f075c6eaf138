package main

import (
	"os"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testcg"
)

func TestTimeLimits(t *testing.T) {
	output(t, command(t, "-timeout", "100ms", "sleep", "600")).is(t, 137, "run: sleep timed out; ")
	output(t, command(t, "-timeout", "-1s", "true")).is(t, 125, "negative")
	testcg.Parent(t, "cpuacct")
	output(t, command(t, "-cpu-time", "100ms", "sh", "-c", "while :; do :; done")).is(t, 137, "run: sh ran out of CPU time; ")
}

func TestLog(t *testing.T) {
	path := t.TempDir() + "/log"
	r := output(t, command(t, "-log", path, "sh", "-c", "echo out; echo err >&2"))
	r.is(t, 0)
	must.Eq(t, "", r.stdout)
	data, err := os.ReadFile(path)
	must.NoError(t, err)
	must.Eq(t, "out\nerr\n", string(data))
}
