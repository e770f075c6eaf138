package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// An id names a test, or a whole package if test is empty.
type id struct{ pkg, test string }

func (i id) String() string { return strings.TrimSpace(i.pkg + " " + i.test) }

func sorted[V any](m map[id]V) []id {
	return slices.SortedFunc(maps.Keys(m), func(a, b id) int { return cmp.Compare(a.String(), b.String()) })
}

type result struct {
	action string // pass, skip or fail; empty if it never ended
	output strings.Builder
}

func (r *result) failed() bool { return r.action != "pass" && r.action != "skip" }

type environment struct {
	name    string
	results map[id]*result
}

// parse reads the events of one environment. A line that is no event is a
// failure, since it may have been one.
func parse(name string, data []byte) *environment {
	env := &environment{name, map[id]*result{}}
	for line := range bytes.Lines(data) {
		var e struct{ Action, Package, ImportPath, Test, Output string }
		if json.Unmarshal(line, &e) != nil {
			e.Action, e.Package, e.Output = "fail", "unreadable events", string(line)
		}
		if e.Action == "build-output" || e.Action == "build-fail" {
			e.Package, e.Action = "build of "+e.ImportPath, strings.TrimPrefix(e.Action, "build-")
		}
		key := id{e.Package, e.Test}
		r := env.results[key]
		if r == nil {
			r = &result{}
			if e.ImportPath != "" {
				r.action = "pass" // a build may warn and succeed, and then says no more
			}
			env.results[key] = r
		}
		r.output.WriteString(e.Output)
		if r.action != "fail" && slices.Contains([]string{"pass", "skip", "fail"}, e.Action) {
			r.action = e.Action
		}
	}
	return env
}

// report returns the summary, and whether all is well.
func report(all []*environment, partial bool) (string, bool) {
	var out, again, table strings.Builder
	var passed, failed int
	ran, skipped := map[id]bool{}, map[id]*result{}

	fmt.Fprintf(&table, "%-14s %7s %7s %7s\n", "environment", "passed", "skipped", "failed")
	for _, env := range all {
		var pass, skip, fail int
		for _, key := range sorted(env.results) {
			switch r := env.results[key]; {
			case r.failed():
				fmt.Fprintf(&out, "FAIL in %s: %s\n%s\n", env.name, key, excerpt(r.output.String()))
				if !env.failedBeneath(key) {
					fmt.Fprintf(&again, "  %s\n", command(env.name, key))
				}
				ran[key] = true
				fail++
			case key.test == "":
			case r.action == "pass":
				ran[key] = true
				pass++
			default:
				skipped[key] = r
				skip++
			}
		}
		if pass+fail == 0 {
			fmt.Fprintf(&out, "FAIL in %s: no test ran\n", env.name)
			fail++
		}
		fmt.Fprintf(&table, "%-14s %7d %7d %7d\n", env.name, pass, skip, fail)
		passed, failed = passed+pass, failed+fail
	}
	for _, key := range sorted(skipped) {
		if !ran[key] && !partial {
			fmt.Fprintf(&out, "FAIL: skipped in every environment: %s\n%s\n", key, excerpt(skipped[key].output.String()))
			failed++
		}
	}
	if again.Len() > 0 {
		fmt.Fprintf(&out, "To run what failed:\n%s\n", again.String())
	}
	fmt.Fprintf(&out, "%s\n%d passed, %d failed\n", table.String(), passed, failed)
	return out.String(), passed > 0 && failed == 0
}
