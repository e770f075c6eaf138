package devices_test

import (
	"context"
	"fmt"
	"log"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/devices"
)

// Hand one GPU to a task. Set the list before the task starts.
func ExampleAllow() {
	ctx := context.Background()
	host, err := cgroupslib.Detect()
	if err != nil {
		log.Fatal(err)
	}
	parent, err := host.Claim(ctx, "mydriver")
	if err != nil {
		log.Fatal(err)
	}
	task, err := parent.Create(ctx, "render", cgroupslib.Limits{})
	if err != nil {
		log.Fatal(err)
	}
	gpu, err := devices.FromPath("/dev/dri/renderD128", devices.Read|devices.Write)
	if err != nil {
		log.Fatal(err)
	}
	if err := devices.Allow(ctx, task, append(devices.Defaults(), gpu)); err != nil {
		log.Fatal(err)
	}
}

func ExampleDefaults() {
	for _, rule := range devices.Defaults() {
		fmt.Println(rule)
	}
	// Output:
	// c 1:3 rw
	// c 1:5 rw
	// c 1:7 rw
	// c 1:8 rw
	// c 1:9 rw
	// c 5:0 rw
	// c 5:2 rw
	// c 136:* rw
}

// Keep terminals from a task. A device can also be named by its path, such as "/dev/tty".
func ExampleWithout() {
	fmt.Println(devices.Without(devices.Defaults(), "c 5:*", "c 136:*"))
	// Output: [c 1:3 rw c 1:5 rw c 1:7 rw c 1:8 rw c 1:9 rw] <nil>
}

// Let a task read /dev/random and /dev/urandom, but not write them.
func ExampleReadOnly() {
	fmt.Println(devices.ReadOnly(devices.Defaults(), "c 1:8", "c 1:9"))
	// Output: [c 1:3 rw c 1:5 rw c 1:7 rw c 1:8 r c 1:9 r c 5:0 rw c 5:2 rw c 136:* rw] <nil>
}
