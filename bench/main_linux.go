package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A need is what a row must have to run.
type need int

const (
	needV1     need = 1 << iota // five v1 controllers
	needV2                      // a cgroup2 mount
	needCpuset                  // v1 cpuset and freezer, and two CPUs
	needAll                     // every controller that the host has
	needGuest                   // v2 with controllers, which a guest has
)

// A row is one piece of work, which may print several lines.
type row struct {
	name  string
	needs need
	run   func(*worker)
}

var rows = []row{
	{"run-v2", needV2, runV2},
	{"isolate", 0, isolate},
	{"life-v2", needV2, lifeV2},
	{"life-v1", needV1, lifeV1},
	{"stats-v1", needV1, statsV1},
	{"stats-v2", needGuest, statsV2},
	{"wait", 0, waitThreads},
	{"tree", needV1, processTree},
	{"enter", 0, enterNamespace},
	{"reconcile", 0, reconcileNamespaces},
	{"reserve", needCpuset, reserveCore},
	{"cpuset", 0, cpuSets},
	{"size", 0, binarySize},
	{"supervisor", needAll, supervisorCost},
	{"oom-v1", needV1, oomV1},
	{"oom-v2", needGuest, oomV2},
	{"kill-v1", needV1, killV1},
	{"kill-v2", needV2, killV2},
	{"stop-v1", needV1, stopManyV1},
	{"stop-tree", 0, stopManyTrees},
	{"scale-v1", needV1, scaleV1},
	{"scale-v2", needV2, scaleV2},
	{"scale-supervised", needV1, scaleSupervised},
}

func rowNames(list []row) string {
	var names []string
	for _, r := range list {
		names = append(names, r.name)
	}
	return strings.Join(names, ",")
}

func selectRows(names string) ([]row, error) {
	var list []row
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
		if i < 0 {
			return nil, fmt.Errorf("no row %q: choose from %s", name, rowNames(rows))
		}
		list = append(list, rows[i])
	}
	return list, nil
}

// oneGuest merges the rows that need a guest, which is slow to boot.
func oneGuest(list []row) (merged []row) {
	for _, r := range list {
		i := slices.IndexFunc(merged, func(m row) bool { return m.needs&r.needs&needGuest != 0 })
		if i < 0 {
			merged = append(merged, r)
		} else {
			merged[i].name += "," + r.name
		}
	}
	return merged
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	names := flag.String("rows", rowNames(rows), "the `rows` to run")
	profiles := flag.String("cpuprofile", "", "write a CPU profile of each row to this absolute `directory`")
	scratch := flag.String("worker", "", "internal: be the worker of the run that has this `directory`")
	flag.Parse()
	list, err := selectRows(*names)
	switch {
	case err != nil:
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case os.Geteuid() != 0:
		err = errors.New("run this as root")
	case *scratch != "":
		work(*scratch, list, *profiles)
	default:
		err = run(list, *profiles)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(list []row, profiles string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	scratch, err := os.MkdirTemp("", "corral-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	r := &runner{scratch: scratch, profiles: profiles}
	if err := r.build(ctx, list); err != nil {
		return err
	}

	began, load, steal := time.Now(), loadAverage(), stolen()
	var errs []error
	for _, row := range oneGuest(list) {
		log.Print(row.name)
		err := r.run(ctx, row)
		if ctx.Err() != nil {
			return errors.Join(context.Cause(ctx), err)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", row.name, err))
		}
	}
	printTable(os.Stdout, r.lines)
	fmt.Printf("%s. Load average %s at the start; %.0f s in all, with %.0f s of steal time.\n",
		machine(), load, time.Since(began).Seconds(), (stolen() - steal).Seconds())
	return errors.Join(errs...)
}
