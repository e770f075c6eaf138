package oci_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cgroupslib/oci"
)

func ExampleConvert() {
	var spec specs.LinuxResources
	err := json.Unmarshal([]byte(`{
		"memory": {"limit": 268435456, "swap": 268435456},
		"cpu": {"quota": 50000, "period": 100000, "cpus": "2-3"},
		"unified": {"memory.high": "201326592", "memory.zswap.max": "0"}
	}`), &spec)
	if err != nil {
		log.Fatal(err)
	}
	r, err := oci.Convert(&spec)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(r.Limits.MemoryMax, r.Limits.MemoryHigh, r.Limits.SwapMax, r.Limits.CPUQuota, r.CPUs, r.Limits.Files)

	spec.Memory.DisableOOMKiller = new(true)
	_, err = oci.Convert(&spec)
	fmt.Println(err)
	// Output:
	// 268435456 201326592 0 50ms 2-3 map[memory.zswap.max:0]
	// convert OCI resources: memory.disableOOMKiller: the OOM killer is always on
}

func ExampleResources_Create() {
	ctx := context.Background()
	// A fake machine. A driver calls cgroupslib.Detect.
	parent, err := cgrouptest.New(exampleT{}, cgroupslib.V1).Host().Claim(ctx, "mydriver")
	if err != nil {
		log.Fatal(err)
	}
	r, err := oci.Convert(&specs.LinuxResources{CPU: &specs.LinuxCPU{Cpus: "2-3"}})
	if err != nil {
		log.Fatal(err)
	}
	group, err := r.Create(ctx, parent, "task")
	fmt.Println(group, err)
	// Output: /mydriver/task <nil>
}

// exampleT stands in for the *testing.T that a fake wants.
type exampleT struct{ testing.TB }

func (exampleT) Helper()        {}
func (exampleT) Cleanup(func()) {}
