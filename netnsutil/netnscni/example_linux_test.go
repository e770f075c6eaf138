package netnscni_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnscni"
	"github.com/corral/corral/netnsutil/netnstest"
)

// A lease outlasts a reboot, and its namespace does not. This runs on a fake host, which has
// every plugin.
func ExampleRuntime_Reconcile() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it is only an example's
	ctx, host := context.Background(), netnstest.New(exampleT{dir: dir})
	cni, err := netnscni.New(dir + "/cni")
	if err != nil {
		log.Fatal(err)
	}
	store := host.Store("my-driver", netnsutil.WithStoreTearDown(cni.Delete))

	for _, name := range []string{"web", "db"} {
		path, err := store.Create(ctx, name)
		if err != nil {
			log.Fatal(err)
		}
		result, err := cni.Add(ctx, path, netnscni.Config{List: []byte(`{"cniVersion": "1.0.0", "name": "tasks", "type": "bridge"}`)})
		fmt.Println(name, result.Addresses, err)
	}
	err = store.Delete(ctx, "web")
	fmt.Println("leased after a delete:", host.Leases(), err)

	host.Reboot()
	_, err = cni.Reconcile(ctx)
	fmt.Println("leased after a reboot and a pass:", host.Leases(), err)
	// Output:
	// web [198.18.0.2/16] <nil>
	// db [198.18.0.3/16] <nil>
	// leased after a delete: [db] <nil>
	// leased after a reboot and a pass: [] <nil>
}

// exampleT stands in for the *testing.T that a fake wants.
type exampleT struct {
	testing.TB
	dir string
}

func (exampleT) Helper()           {}
func (exampleT) Cleanup(func())    {}
func (t exampleT) TempDir() string { return t.dir }
