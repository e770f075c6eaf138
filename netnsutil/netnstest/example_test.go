package netnstest_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnscni"
	"github.com/corral/corral/netnsutil/netnsdial"
	"github.com/corral/corral/netnsutil/netnstest"
)

// A test that a restarted driver removes the namespace of a task that ended.
func ExampleNew() {
	_ = func(t *testing.T) {
		host := netnstest.New(t)
		for _, task := range []string{"running", "ended"} {
			if _, err := host.Store("my-driver").Create(t.Context(), task); err != nil {
				t.Fatal(err)
			}
		}
		host.Advance(time.Hour)

		wanted := func(context.Context) ([]string, error) { return []string{"running"}, nil }
		if _, err := host.Store("my-driver").Reconcile(t.Context(), wanted); err != nil {
			t.Fatal(err)
		}
		if names := host.Names(); !slices.Equal(names, []string{"running"}) {
			t.Errorf("left %v", names)
		}
	}
}

// A test that needs a namespace it can enter.
func ExampleSandbox() {
	_ = func(t *testing.T) {
		netnstest.Sandbox(t, func() {
			store, err := netnsutil.NewStore("my-driver")
			if err != nil {
				t.Fatal(err)
			}
			path, err := store.Create(t.Context(), "task")
			if err != nil {
				t.Fatal(err)
			}
			listener, err := netnsdial.Listen(t.Context(), path, "tcp", "127.0.0.1:80")
			if err != nil {
				t.Fatal(err)
			}
			defer listener.Close()
		})
	}
}

// A test that a driver releases its CNI leases after a reboot.
func ExampleHost_Leases() {
	_ = func(t *testing.T) {
		host := netnstest.New(t)
		cni, err := netnscni.New(t.TempDir() + "/cni")
		if err != nil {
			t.Fatal(err)
		}
		path, err := host.Store("my-driver").Create(t.Context(), "task")
		if err != nil {
			t.Fatal(err)
		}
		list := []byte(`{"cniVersion": "1.0.0", "name": "tasks", "type": "bridge"}`)
		if _, err := cni.Add(t.Context(), path, netnscni.Config{List: list}); err != nil {
			t.Fatal(err)
		}
		host.Reboot()

		if _, err := cni.Reconcile(t.Context()); err != nil {
			t.Fatal(err)
		}
		if leases := host.Leases(); len(leases) > 0 {
			t.Errorf("leaked %v", leases)
		}
	}
}
