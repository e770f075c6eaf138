//go:build linux

package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
)

// A line is one of the table's, as a worker sends it to its runner.
type line struct{ Work, Ours, Other, Floor, Ratio string }

func printTable(w io.Writer, lines []line) {
	var out strings.Builder
	out.WriteString("| Work | corral | Best other way | Floor | Other ÷ corral |\n|---|---|---|---|---|\n")
	for _, l := range lines {
		fmt.Fprintf(&out, "| %s | %s | %s | %s | %s |\n", l.Work, l.Ours, l.Other, l.Floor, l.Ratio)
	}
	_, _ = io.WriteString(w, out.String()+"\n")
}

// compare sets ours beside the best of the peers. A zero floor is none.
func compare(work string, ours, floor result, peers ...result) line {
	best := slices.MinFunc(peers, func(a, b result) int { return cmp.Compare(a.median, b.median) })
	return line{work, ours.String(), best.String(), floor.String(), times(best.median, ours.median)}
}

// cost is for work that no peer does.
func cost(work, figure string) line { return line{Work: work, Ours: figure} }

// note prints a figure that is too minor for the table, on standard error.
func note(format string, args ...any) { fmt.Fprintf(os.Stderr, "\t"+format+"\n", args...) }

// sizes are the task counts between which growth is measured.
var sizes = [2]int{100, 1000}

// growth describes the time for many tasks beside that for a tenth as many.
func growth(few, many time.Duration) string {
	return fmt.Sprintf("%s (%s that of a tenth)", span(many), times(many, few))
}

func times[T ~int | ~int64 | ~float64](a, b T) string { return digits(float64(a)/float64(b)) + "×" }

func (r result) String() string {
	switch {
	case r.median == 0:
		return ""
	case r.name == "":
		return span(r.median)
	}
	return span(r.median) + " (" + r.name + ")"
}

func span(d time.Duration) string {
	value := float64(d)
	for _, unit := range []string{" ns", " µs", " ms"} {
		if value < 1000 {
			return digits(value) + unit
		}
		value /= 1000
	}
	return digits(value) + " s"
}

// digits keeps about three.
func digits(x float64) string {
	switch {
	case x >= 100:
		return fmt.Sprintf("%.0f", x)
	case x >= 10:
		return fmt.Sprintf("%.1f", x)
	}
	return fmt.Sprintf("%.2f", x)
}
