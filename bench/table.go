//go:build linux

package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// The tables, in the order that they are printed.
const (
	comparisons = iota
	costs
	growths
)

var headers = [][]string{
	comparisons: {"Work", "corral", "Best peer", "Other peers", "Floor", "Peer ÷ corral"},
	costs:       {"Cost", "corral"},
	growths:     {"Work", "100 tasks", "1,000 tasks", "Growth"},
}

// A line is what a worker sends to its runner.
type line struct {
	Table int
	Cells []string
}

func printTables(w io.Writer, lines []line) {
	var out strings.Builder
	for table, header := range headers {
		if !slices.ContainsFunc(lines, func(l line) bool { return l.Table == table }) {
			continue
		}
		fmt.Fprintf(&out, "| %s |\n%s|\n", strings.Join(header, " | "), strings.Repeat("|---", len(header)))
		for _, l := range lines {
			if l.Table == table {
				fmt.Fprintf(&out, "| %s |\n", strings.Join(l.Cells, " | "))
			}
		}
		out.WriteString("\n")
	}
	_, _ = io.WriteString(w, out.String())
}

// compare sets ours beside the best of the peers. A zero floor is none.
func compare(work string, ours, floor result, peers ...result) line {
	peers = slices.SortedFunc(slices.Values(peers), func(a, b result) int { return cmp.Compare(a.median, b.median) })
	var others []string
	for _, p := range peers[1:] {
		others = append(others, p.String())
	}
	ratio := float64(peers[0].median) / float64(ours.median)
	return line{comparisons, []string{work, ours.String(), peers[0].String(), strings.Join(others, ", "), floor.String(), digits(ratio) + "×"}}
}

func cost(what, figure string) line { return line{costs, []string{what, figure}} }

// sizes are the task counts that growth compares.
var sizes = [2]int{100, 1000}

func growth(work string, few, many time.Duration) line {
	return growthOf(work, span(few), span(many), float64(many)/float64(few))
}

func growthOf(work, few, many string, ratio float64) line {
	return line{growths, []string{work, few, many, digits(ratio) + "×"}}
}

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
