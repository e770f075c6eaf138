package procs_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/corral/corral/procs"
)

func ExampleStart() {
	ctx := context.Background()
	task, err := procs.Start(ctx, procs.Spec{
		Argv:   []string{"sh", "-c", "echo hello, $NAME; exit 3"},
		Env:    []string{"NAME=world"},
		Stdout: os.Stdout,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()

	exit, err := task.Wait(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("exit code", exit.Code)
	// Output:
	// hello, world
	// exit code 3
}

func ExampleAttach() {
	ctx := context.Background()
	parent, err := os.MkdirTemp("", "tasks")
	if err != nil {
		log.Fatal(err)
	}
	defer os.Remove(parent) //nolint:errcheck // it is only an example's
	dir := filepath.Join(parent, "web")

	task, err := procs.Start(ctx, procs.Spec{Argv: []string{"sleep", "600"}, StateDir: dir})
	if err != nil {
		log.Fatal(err)
	}
	saved, err := json.Marshal(task.Handle())
	if err != nil {
		log.Fatal(err)
	}
	task.Close()

	// Later, perhaps in another process:
	var handle procs.Handle
	if err := json.Unmarshal(saved, &handle); err != nil {
		log.Fatal(err)
	}
	if task, err = procs.Attach(ctx, handle); err != nil {
		log.Fatal(err)
	}
	defer task.Close()
	exit, err := task.Stop(ctx, syscall.SIGTERM, time.Minute)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(exit.Code, exit.Signal, procs.Destroy(ctx, dir))
	// Output: 143 terminated <nil>
}

func ExampleTask_Exec() {
	ctx := context.Background()
	task, err := procs.Start(ctx, procs.Spec{Argv: []string{"sleep", "600"}, Env: []string{"PORT=8080"}})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()

	check, err := task.Exec(ctx, procs.Command{Argv: []string{"sh", "-c", "echo checking $PORT"}, Stdout: os.Stdout})
	if err != nil {
		log.Fatal(err)
	}
	defer check.Close()
	if _, err := check.Wait(ctx); err != nil {
		log.Fatal(err)
	}
	if _, err := task.Stop(ctx, syscall.SIGTERM, time.Minute); err != nil {
		log.Fatal(err)
	}
	// Output: checking 8080
}
