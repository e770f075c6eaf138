package pressure_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cgroupslib/pressure"
)

func ExampleWatch() {
	// A fake machine. A driver watches the group that it has made for a task.
	fake := cgrouptest.New(exampleT{}, cgroupslib.V2)
	group, err := fake.Host().Claim(context.Background(), "task")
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
	fake.Stall(group, pressure.Memory, 300*time.Millisecond, 0)
	if err := group.Remove(context.Background()); err != nil {
		log.Fatal(err)
	}
	for e := range events { // until the group is removed
		if e.Err != nil {
			log.Fatal(e.Err)
		}
		fmt.Println("short of memory; stalled so far:", e.Total)
	}
	// Output: short of memory; stalled so far: 300ms
}

// exampleT stands in for the *testing.T that a fake wants.
type exampleT struct{ testing.TB }

func (exampleT) Helper()        {}
func (exampleT) Cleanup(func()) {}
