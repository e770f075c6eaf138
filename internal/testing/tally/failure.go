package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// excerpt shortens a test's output. A panic has its cause first and a failed
// assertion last, so it keeps both ends.
func excerpt(output string) string {
	const head, tail = 220, 80
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(output)), func(line string) bool {
		return strings.HasPrefix(line, "=== ")
	})
	if extra := len(lines) - head - tail; extra > 0 {
		lines = slices.Replace(lines, head, head+extra, fmt.Sprintf("[%d lines left out]\n", extra))
	}
	return strings.Join(lines, "")
}

// failedBeneath reports whether a test of a package, or a subtest of a test, failed.
func (env *environment) failedBeneath(parent id) bool {
	for key, r := range env.results {
		beneath := key.pkg == parent.pkg && key != parent && (parent.test == "" || strings.HasPrefix(key.test, parent.test+"/"))
		if beneath && r.failed() {
			return true
		}
	}
	return false
}

// command returns the command that runs a test or a package in an environment of .ci/run.
func command(env string, key id) string {
	program, runFlag := ".ci/vm -c -g "+env, "-r"
	switch env {
	case "steps":
		return "sudo bash .ci/run " + key.test
	case "user":
		program, runFlag = "go test", "-run"
	case "root":
		program, runFlag = "go test -exec sudo", "-run"
	case "wasm":
		program, runFlag = `GOOS=js GOARCH=wasm go test -exec "$(go env GOROOT)/lib/wasm/go_js_wasm_exec"`, "-run"
	case "race":
		program, runFlag = "go test -exec sudo -race", "-run"
	}
	if key.test == "" {
		return fmt.Sprintf("%s -v %s", program, key.pkg)
	}
	pattern := strings.NewReplacer("/", "$/^", "'", ".").Replace(regexp.QuoteMeta(key.test))
	return fmt.Sprintf("%s -v %s '^%s$' %s", program, runFlag, pattern, key.pkg)
}
