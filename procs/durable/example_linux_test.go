package durable_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/durable"
)

// A task is started, found again from the state directory alone, and removed.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	type job struct{ Owner string }
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "state")
	check(err)
	defer os.RemoveAll(dir) //nolint:errcheck // it is temporary
	cgroups, err := cgroupslib.Detect()
	check(err)
	store, err := durable.Open[job](durable.Config{Dir: dir, Cgroups: cgroups})
	check(err)

	check(store.Update(ctx, func(tx *durable.Tx[job]) error {
		spec, err := tx.Prepare(ctx, "build", cgroupslib.Limits{}, nil)
		if err != nil {
			return err
		}
		spec.Argv = []string{"sh", "-c", "exit 3"}
		task, err := procs.Start(ctx, spec)
		if err != nil {
			return err // Update removes what was prepared
		}
		defer task.Close()
		return tx.Save("build", job{Owner: "ci"})
	}))

	// The rest could be another process, after a crash.
	check(store.Update(ctx, func(tx *durable.Tx[job]) error {
		_, _, err := tx.Sweep(ctx)
		return err
	}))
	names, err := store.Names()
	check(err)
	for _, name := range names {
		record, err := store.Load(name)
		check(err)
		task, err := store.Recover(ctx, name)
		check(err)
		exit, err := task.Wait(ctx)
		check(err)
		task.Close()
		fmt.Println(name, "of", record.Owner, "exited with", exit.Code)
		check(store.Update(ctx, func(tx *durable.Tx[job]) error { return tx.Remove(ctx, name) }))
	}
	// Output: build of ci exited with 3
}
