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

// A root of the task's own, with the host's programs and nothing else. UserNS lets a plain
// user start it, and calls that user root inside.
func ExampleMount() {
	root, err := os.MkdirTemp("", "root")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(root) //nolint:errcheck // it holds only empty mount points
	isolation := &sandbox.Isolation{
		PID: true, Net: true, Root: root, ReadOnlyRoot: true,
		UserNS: &sandbox.UserNS{
			UIDs: []sandbox.IDMap{{Inside: 0, Host: uint32(os.Getuid()), Count: 1}},
			GIDs: []sandbox.IDMap{{Inside: 0, Host: uint32(os.Getgid()), Count: 1}},
		},
		Mounts: []sandbox.Mount{{Type: sandbox.Dev, Target: "/dev"}, {Type: sandbox.Tmpfs, Target: "/tmp", Size: 64 << 20}},
	}
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		if _, err := os.Stat(dir); err == nil {
			isolation.Mounts = append(isolation.Mounts, sandbox.Mount{Source: dir, Target: dir, ReadOnly: true})
		}
	}
	ctx := context.Background()
	task, err := procs.Start(ctx, procs.Spec{
		Argv: []string{"sh", "-c", "id -u; ls /"}, Stdout: os.Stdout, Sandbox: &sandbox.Policy{Isolation: isolation},
	})
	if err != nil {
		fmt.Println(err) // it names the setting, if the host forbids this
		return
	}
	defer task.Close()
	exit, err := task.Wait(ctx)
	fmt.Println(exit.Code, err)
}
