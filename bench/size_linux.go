package main

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
)

// binarySize compares the programs in cmd/size with the one that uses no library.
func binarySize(w *worker) {
	path := func(name string) string { return filepath.Join(w.scratch, "size", name) }
	added := func(name string) (mb float64, text string) {
		mb = float64(must(os.Stat(path(name))).Size()-must(os.Stat(path("base"))).Size()) / 1e6
		expect(mb > 0, "%s adds nothing", name)
		return mb, fmt.Sprintf("%.2f MB, %d modules", mb, len(must(buildinfo.ReadFile(path(name))).Deps))
	}
	ours, ourText := added("cgroupslib")
	best, bestText := added(opencontainers)
	other, otherText := added(containerd)
	bestText += " (" + opencontainers + ")"
	if other < best {
		best, bestText = other, otherText+" ("+containerd+")"
	}
	_, allText := added("all")
	emit(line{Work: "Added to a binary by `cgroupslib`", Ours: ourText, Other: bestText, Ratio: times(best, ours)})
	note("all six packages, as a driver uses them: %s", allText)
}
