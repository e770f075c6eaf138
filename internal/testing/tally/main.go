// Tally sums up test results from several environments.
//
//	tally [-partial] ENVIRONMENT.json...
//
// Each file holds the events of go test -json. Tally prints the output of what
// failed, the commands that run it again, and the counts for each environment. It
// fails if a test or a package did, if an environment ran nothing, or if a test
// was skipped wherever it ran. With -partial, for a run that leaves environments
// out, the last is allowed.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

func main() {
	partial := flag.Bool("partial", false, "allow tests that are skipped in every environment")
	flag.Parse()
	var all []*environment
	for _, path := range flag.Args() {
		data, err := os.ReadFile(path)
		if err != nil {
			fmt.Fprintln(os.Stderr, "tally:", err)
			os.Exit(2)
		}
		all = append(all, parse(strings.TrimSuffix(filepath.Base(path), ".json"), data))
	}
	text, ok := report(all, *partial)
	fmt.Print(text)
	if !ok {
		os.Exit(1)
	}
}
