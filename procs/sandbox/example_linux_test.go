package sandbox_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

func Example() {
	ctx := context.Background()
	task, err := procs.Start(ctx, procs.Spec{
		Argv:    []string{"awk", "/^(CapEff|NoNewPrivs)/ { print $1, $2 }", "/proc/self/status"},
		Stdout:  os.Stdout,
		Sandbox: &sandbox.Policy{NoNewPrivs: true, Capabilities: &sandbox.Capabilities{}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()
	if _, err := task.Wait(ctx); err != nil {
		fmt.Println(err)
	}
	// Output:
	// CapEff: 0000000000000000
	// NoNewPrivs: 1
}

func ExamplePolicy_Validate() {
	policy := sandbox.Policy{
		Capabilities: &sandbox.Capabilities{
			Keep:    []string{"net_bind_service", "net_raw"}, // from the job
			Allowed: []string{"CAP_NET_BIND_SERVICE"},        // from the operator
		},
		Paths: &sandbox.Paths{
			Read:    []string{"/etc"},
			Write:   []string{"/dev/null", "/var/lib/web"},
			Execute: []string{"/usr", "/lib"},
		},
	}
	fmt.Println(policy.Validate())
	// Output: sandbox: keep CAP_NET_RAW: capability not allowed
}

// A shell with the host's files, read-only, and processes and a /tmp of its own.
func ExampleIsolation() {
	isolation := &sandbox.Isolation{
		PID: true, IPC: true, Hostname: "box", ReadOnlyRoot: true,
		Mounts: []sandbox.Mount{{Type: sandbox.Tmpfs, Target: "/tmp", Size: 1 << 20}},
	}
	if os.Geteuid() != 0 {
		isolation.UserNS = new(sandbox.UserNS)
	}
	ctx := context.Background()
	task, err := procs.Start(ctx, procs.Spec{
		Argv: []string{"sh", "-c", "uname -n; echo /proc/[0-9]*"}, Stdout: os.Stdout, Sandbox: &sandbox.Policy{Isolation: isolation},
	})
	if err != nil {
		fmt.Println(err) // it names the setting, if the host forbids this
		return
	}
	defer task.Close()
	exit, err := task.Wait(ctx)
	fmt.Println(exit.Code, err)
}
