package netnslink_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"os"
	"testing"

	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnslink"
	"github.com/corral/corral/netnsutil/netnstest"
)

// Give a task an address that the host can reach. This needs root.
func ExampleVeth() {
	ctx := context.Background()
	store, err := netnsutil.NewStore("my-driver")
	if err != nil {
		log.Fatal(err)
	}
	path, _, err := store.Ensure(ctx, "web")
	if err != nil {
		log.Fatal(err)
	}
	defer func() {
		// The pair, its addresses and its routes go with the namespace.
		if err := store.Delete(ctx, "web"); err != nil {
			log.Print(err)
		}
	}()

	pair, err := netnslink.Veth(ctx, path, netnslink.VethConfig{
		Address: netip.MustParsePrefix("10.88.0.2/24"),
		Gateway: netip.MustParseAddr("10.88.0.1"),
	})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println("the host reaches 10.88.0.2 through", pair.Host)
}

func ExampleStats() {
	traffic, err := netnslink.Stats(context.Background(), "/run/netns/web")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("received", traffic.Total.RxBytes, "bytes, and sent", traffic.Total.TxBytes)
}

// Give a task an address that the host can reach, and count its traffic. This runs on a
// fake host; a driver gets its Store from netnsutil.NewStore.
func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it is only an example's
	ctx, host := context.Background(), netnstest.New(exampleT{dir: dir})
	store := host.Store("my-driver")

	path, _, err := store.Ensure(ctx, "web")
	if err != nil {
		log.Fatal(err)
	}
	pair, err := netnslink.Veth(ctx, path, netnslink.VethConfig{
		Address: netip.MustParsePrefix("10.88.0.2/24"),
		Gateway: netip.MustParseAddr("10.88.0.1"),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pair.Inside, "has", host.Addresses("web"), "and leads to", pair.Host)

	host.SetCounters("web", "eth0", netnslink.Counters{RxBytes: 1500})
	traffic, err := netnslink.Stats(ctx, path)
	fmt.Println("received", traffic.Total.RxBytes, err)
	fmt.Println(store.Delete(ctx, "web")) // the pair goes with the namespace
	// Output:
	// eth0 has [10.88.0.2/24] and leads to crlc4a79dcedddf
	// received 1500 <nil>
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
