package oomscore_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/oomscore"
)

func ExampleSet() {
	err := oomscore.Set(os.Getpid(), 5000)
	fmt.Println(errors.Is(err, fs.ErrInvalid))
	// Output: true
}

func ExampleWatch() {
	host, err := cgroupslib.Detect()
	if err != nil {
		log.Fatal(err)
	}
	group, err := host.Open("mydriver/task-1")
	if err != nil {
		log.Fatal(err)
	}
	events, err := oomscore.Watch(context.Background(), group)
	if err != nil {
		log.Fatal(err)
	}
	for e := range events { // until the group is removed
		if e.Err != nil {
			log.Fatal(e.Err)
		}
		fmt.Printf("%d killed (%s)\n", e.Kills, e.Cause)
	}
}

func ExampleWatchHigh() {
	host, err := cgroupslib.Detect()
	if err != nil {
		log.Fatal(err)
	}
	group, err := host.Open("mydriver/task-1")
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	warnings, err := oomscore.WatchHigh(ctx, group, 900<<20)
	if err != nil {
		fmt.Println(err)
		return
	}
	if w, ok := <-warnings; ok && w.Err == nil {
		fmt.Println("time to stop the task: it uses", w.Usage)
	}
}
