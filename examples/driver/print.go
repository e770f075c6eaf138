package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs"
)

// print writes v as JSON, or else the table, whose cells are separated by tabs.
func (c *cli) print(v any, table string) error {
	if c.json {
		return json.NewEncoder(c.stdout).Encode(v)
	}
	w := tabwriter.NewWriter(c.stdout, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(w, table); err != nil {
		return err
	}
	return w.Flush()
}

func row(cells ...any) string {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cmp.Or(fmt.Sprint(cell), "-")
		if strings.ContainsFunc(texts[i], unicode.IsControl) {
			texts[i] = strconv.Quote(texts[i])
		}
	}
	return strings.Join(texts, "\t") + "\n"
}

func describeExit(exit procs.Exit) string {
	switch {
	case exit.Code < 0:
		return "unknown"
	case exit.OOMKilled, exit.Reason == procs.OutOfMemory: // older supervisors record no reason
		return fmt.Sprintf("%d (out of memory)", exit.Code)
	case exit.Reason == procs.TimedOut:
		return fmt.Sprintf("%d (timed out)", exit.Code)
	case exit.Reason == procs.OutOfCPUTime:
		return fmt.Sprintf("%d (out of CPU time)", exit.Code)
	case exit.Signal != 0:
		return fmt.Sprintf("%d (%v)", exit.Code, exit.Signal)
	}
	return strconv.Itoa(exit.Code)
}

func statusTable(list ...Status) string {
	table := row("NAME", "STATE", "PID", "EXIT", "CPUS", "COMMAND")
	for _, s := range list {
		var pid, exit string
		if s.State == running {
			pid = strconv.Itoa(s.PID)
		} else if s.Exit != nil {
			exit = describeExit(*s.Exit)
		}
		table += row(s.Name, s.State, pid, exit, s.Reserved, strings.Join(s.Argv, " "))
	}
	return table
}

func mebibytes(m cgroupslib.Metric[uint64]) string {
	if !m.Valid {
		return ""
	}
	return fmt.Sprintf("%.1fM", float64(m.Value)/(1<<20))
}

func usageTable(u Usage) string {
	s := u.Cgroup
	if u.Final != nil && len(u.Processes) == 0 {
		s.CPU.Total, s.Memory.Peak = cmp.Or(u.Final.CPUTime, s.CPU.Total), cmp.Or(u.Final.PeakMemory, s.Memory.Peak)
	}
	s.CPU.Total.Value = s.CPU.Total.Value.Round(time.Millisecond)
	table := row("CPU", "MEMORY", "PEAK", "THREADS", "OOM KILLS") +
		row(s.CPU.Total, mebibytes(s.Memory.Current), mebibytes(s.Memory.Peak), s.Pids.Current, s.Memory.OOMKills)
	if u.Network != nil {
		table += "\n" + row("BYTES RECEIVED", "BYTES SENT") + row(u.Network.RxBytes, u.Network.TxBytes)
	}
	table += "\n" + row("PID", "CPU", "RSS", "NAME")
	for _, p := range u.Processes {
		table += row(p.PID, p.UserTime+p.SystemTime, mebibytes(cgroupslib.Metric[uint64]{Value: uint64(p.RSS), Valid: true}), p.Name)
	}
	return table
}

func sweptTable(s Swept) (table string) {
	for _, kind := range []struct {
		name    string
		removed []string
	}{{"task", s.Tasks}, {"cgroup", s.Cgroups}, {"namespace", s.Namespaces}} {
		for _, name := range kind.removed {
			table += row("removed", kind.name, name)
		}
	}
	return table
}

func fingerprintTable(f Fingerprint) string {
	table := row("FEATURE", "AVAILABLE", "DETAIL") + row("mode", "", f.Mode)
	var advice []string
	lacking := map[string][]string{}
	for _, check := range f.Checks {
		if check.Available {
			table += row(check.Name, "yes", check.Detail)
			continue
		}
		table += row(check.Name, "no", check.Detail)
		lacking[check.Advice] = append(lacking[check.Advice], check.Name)
		if !slices.Contains(advice, check.Advice) {
			advice = append(advice, check.Advice)
		}
	}
	// What the host lacks beyond that matters to limits that this driver has no flag for.
	for _, feature := range f.Kernel {
		if feature.Unknown {
			table += row("host: "+feature.Name, "unknown", feature.Reason)
		} else if !feature.Available {
			table += row("host: "+feature.Name, "no", feature.Reason)
		}
	}
	for _, text := range advice {
		table += fmt.Sprintf("\nTo get %s: %s.\n", strings.Join(lacking[text], ", "), text)
	}
	return table
}
