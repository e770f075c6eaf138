package systemd_test

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/systemd"
)

// A driver makes the same call at every start, and finds its tasks where it left
// them.
func ExampleClaim() {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	host, err := cgroupslib.Detect()
	if err != nil {
		log.Fatal(err)
	}
	parent, err := systemd.Claim(ctx, host, "mydriver")
	if errors.Is(err, cgroupslib.ErrUnavailable) { // no systemd, or cgroup v1
		parent, err = host.Claim(ctx, "mydriver")
	}
	if err != nil {
		log.Fatal(err)
	}
	tasks, err := parent.Children()
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("%s holds %q", parent, tasks)
}

func ExampleRelease() {
	host, err := cgroupslib.Detect()
	if err != nil {
		log.Fatal(err)
	}
	if err := systemd.Release(context.Background(), host, "mydriver"); err != nil {
		log.Fatal(err)
	}
}
