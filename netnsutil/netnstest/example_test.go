package netnstest_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/netnsutil"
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
