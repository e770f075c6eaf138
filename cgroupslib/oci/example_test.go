package oci_test

import (
	"encoding/json"
	"fmt"
	"log"

	specs "github.com/opencontainers/runtime-spec/specs-go"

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
	// r.Create(ctx, parent, "task") makes a group with all of this.
	fmt.Println(r.Limits.MemoryMax, r.Limits.MemoryHigh, r.Limits.SwapMax, r.Limits.CPUQuota, r.CPUs, r.Limits.Files)

	spec.Memory.DisableOOMKiller = new(true)
	_, err = oci.Convert(&spec)
	fmt.Println(err)
	// Output:
	// 268435456 201326592 0 50ms 2-3 map[memory.zswap.max:0]
	// convert OCI resources: memory.disableOOMKiller: the OOM killer is always on
}
