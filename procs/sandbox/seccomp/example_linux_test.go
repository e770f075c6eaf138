package seccomp_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
	"github.com/corral/corral/procs/sandbox/seccomp"
)

func Example() {
	policy := &sandbox.Policy{Capabilities: &sandbox.Capabilities{}} // keep none
	var err error
	if policy.Seccomp, err = seccomp.Default(policy.Capabilities); err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	task, err := procs.Start(ctx, procs.Spec{
		Argv:    []string{"sh", "-c", "unshare -U true || echo no new namespaces"},
		Stdout:  os.Stdout,
		Sandbox: policy,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()
	if _, err := task.Wait(ctx); err != nil {
		fmt.Println(err)
	}
	// Output: no new namespaces
}

func ExampleParse() {
	profile := []byte(`{
		"defaultAction": "SCMP_ACT_ALLOW",
		"syscalls": [
			{"names": ["chroot"], "action": "SCMP_ACT_ERRNO", "excludes": {"caps": ["CAP_SYS_CHROOT"]}}
		]
	}`)
	filter, err := seccomp.Parse(profile, &sandbox.Capabilities{Keep: []string{"sys_chroot"}})
	if err != nil {
		log.Fatal(err)
	}

	// A filter that allows chroot for the sake of a capability does not fit a task without it.
	policy := sandbox.Policy{Capabilities: &sandbox.Capabilities{}, Seccomp: filter}
	fmt.Println(policy.Validate())
	// Output: sandbox: the seccomp filter was built for a task with CAP_SYS_CHROOT, which the policy does not keep
}

func ExampleDeny() {
	filter, err := seccomp.Deny("chdir", "fchdir")
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	task, err := procs.Start(ctx, procs.Spec{
		Argv:    []string{"sh", "-c", "cd /tmp || echo still in $PWD"},
		Dir:     "/",
		Stdout:  os.Stdout,
		Sandbox: &sandbox.Policy{Seccomp: filter},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()
	if _, err := task.Wait(ctx); err != nil {
		fmt.Println(err)
	}
	// Output: still in /
}
