package cgrouptest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/oomscore"
)

// Test a driver's handling of an OOM kill.
func Example() {
	fake := cgrouptest.New(exampleT{}, cgroupslib.V2)
	parent, err := fake.Host().Claim(context.Background(), "mydriver")
	if err != nil {
		log.Fatal(err)
	}
	group, err := parent.Create(context.Background(), "task", cgroupslib.Limits{MemoryMax: cgroupslib.Max(1 << 20)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(fake.Read(group, "memory.max"))
	fake.OOMKill(group)
	fmt.Println(oomscore.Kills(group))
	// Output:
	// 1048576
	// 1 <nil>
}

func ExampleFake_Reboot() {
	fake := cgrouptest.New(exampleT{}, cgroupslib.V2)
	parent, err := fake.Host().Claim(context.Background(), "mydriver")
	if err != nil {
		log.Fatal(err)
	}
	fake.Reboot()
	_, err = parent.Stats()
	fmt.Println(errors.Is(err, cgroupslib.ErrGone))
	// Output: true
}

// exampleT stands in for the *testing.T that a fake wants.
type exampleT struct{ testing.TB }

func (exampleT) Helper()        {}
func (exampleT) Cleanup(func()) {}
