package cgroupslib_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
)

// Limit the processes of a task whose v1 cgroup a scheduler has made without that controller.
func ExampleGroup_Extend() {
	ctx := context.Background()
	// A fake machine, with the scheduler's cgroup. A driver calls cgroupslib.Detect.
	host := cgrouptest.New(exampleT{}, cgroupslib.V1).Host()
	if _, err := host.Claim(ctx, "job"); err != nil {
		log.Fatal(err)
	}
	borrowed, err := host.OpenAt(cgroupslib.Location{V1: map[string]string{"freezer": "job", "memory": "job"}})
	if err != nil {
		log.Fatal(err)
	}
	limits := cgroupslib.Limits{PidsMax: cgroupslib.Max(100)}
	fmt.Println("unavailable:", errors.Is(borrowed.Set(ctx, limits), cgroupslib.ErrUnavailable))

	parent, err := host.Claim(ctx, "mydriver")
	if err != nil {
		log.Fatal(err)
	}
	group, err := borrowed.Extend(ctx, parent, "job")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(group.Set(ctx, limits))
	fmt.Println(parent.Children())

	// Start the task in group. When it is destroyed:
	if err := group.Retract(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(parent.Children())
	// Output:
	// unavailable: true
	// <nil>
	// [job] <nil>
	// [] <nil>
}

// exampleT stands in for the *testing.T that a fake wants.
type exampleT struct{ testing.TB }

func (exampleT) Helper()        {}
func (exampleT) Cleanup(func()) {}
