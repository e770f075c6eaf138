package pressure_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/pressure"
)

func ExampleWatch() {
	host, err := cgroupslib.Detect()
	if err != nil {
		log.Fatal(err)
	}
	group, err := host.Open("mydriver/task-1")
	if err != nil {
		log.Fatal(err)
	}
	events, err := pressure.Watch(context.Background(), group, pressure.Trigger{
		Resource: pressure.Memory,
		Stall:    200 * time.Millisecond, // a tenth of the time
		Window:   2 * time.Second,
	})
	if err != nil {
		log.Fatal(err)
	}
	for e := range events { // until the group is removed
		if e.Err != nil {
			log.Fatal(e.Err)
		}
		fmt.Println("short of memory; stalled so far:", e.Total)
	}
}
