package netnsutil_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnstest"
)

// Make a namespace, look around inside it, and delete it. This needs root.
func Example() {
	ctx := context.Background()
	store, err := netnsutil.NewStore("my-driver")
	if err != nil {
		log.Fatal(err)
	}
	path, err := store.Create(ctx, "task-1")
	if err != nil {
		log.Fatal(err)
	}
	err = netnsutil.Do(path, func() error {
		links, err := net.Interfaces()
		for _, link := range links {
			fmt.Println(link.Name, link.Flags)
		}
		return err
	})
	if err := errors.Join(err, store.Delete(ctx, "task-1")); err != nil {
		log.Fatal(err)
	}
}

// Release what a namespace holds outside itself, whichever call deletes it. This runs on a
// fake host; a driver gives the option to NewStore.
func ExampleWithStoreTearDown() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it is only an example's
	ctx, host := context.Background(), netnstest.New(exampleT{dir: dir})
	store := host.Store("my-driver", netnsutil.WithStoreTearDown(func(_ context.Context, path string) error {
		fmt.Println("release the address of", filepath.Base(path))
		return nil
	}))
	if _, err := store.Create(ctx, "web"); err != nil {
		log.Fatal(err)
	}
	fmt.Println(store.Delete(ctx, "web"))
	// Output:
	// release the address of web
	// <nil>
}

// exampleT stands in for the *testing.T that a fake wants.
type exampleT struct {
	testing.TB
	dir string
}

func (exampleT) Helper()           {}
func (exampleT) Cleanup(func())    {}
func (t exampleT) TempDir() string { return t.dir }

func ExampleStore_Path() {
	store, err := netnsutil.NewStore("my-driver")
	if err != nil {
		log.Fatal(err)
	}
	_, err = store.Path("../etc")
	fmt.Println(errors.Is(err, fs.ErrInvalid))
	// Output: true
}

// At start-up, remove what leaked while the driver was down, including the
// namespaces that its earlier versions named after UUIDs.
func ExampleStore_Reconcile() {
	uuid := regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	store, err := netnsutil.NewStore("my-driver", netnsutil.WithAdoption(uuid.MatchString))
	if err != nil {
		log.Fatal(err)
	}
	wanted := func(context.Context) ([]string, error) {
		return []string{"task-1"}, nil // from the driver's own state
	}
	report, err := store.Reconcile(context.Background(), wanted,
		netnsutil.WithTearDown(func(_ context.Context, name, path string) error {
			fmt.Println("CNI DEL", name, path)
			return nil
		}))
	fmt.Println("removed", report.Removed, "in use", report.InUse, "error", err)
}
