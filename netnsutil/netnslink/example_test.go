package netnslink_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnslink"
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
