package netnscni_test

import (
	"context"
	"fmt"
	"log"

	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnscni"
)

// Put a task on a bridge, and forward a port to it. This needs root and the standard plugins.
func Example() {
	ctx := context.Background()
	cni, err := netnscni.New("/var/lib/my-driver/cni")
	if err != nil {
		log.Fatal(err)
	}
	store, err := netnsutil.NewStore("my-driver", netnsutil.WithStoreTearDown(cni.Delete))
	if err != nil {
		log.Fatal(err)
	}
	// Release the leases of namespaces that a reboot took.
	if _, err := cni.Reconcile(ctx); err != nil {
		log.Print(err)
	}

	path, _, err := store.Ensure(ctx, "web")
	if err != nil {
		log.Fatal(err)
	}
	result, err := cni.Add(ctx, path, netnscni.Config{
		List: []byte(`{"cniVersion": "1.0.0", "name": "tasks", "plugins": [
			{"type": "bridge", "bridge": "tasks0", "isDefaultGateway": true, "ipMasq": true,
			 "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}},
			{"type": "portmap", "capabilities": {"portMappings": true}}]}`),
		Ports: []netnscni.Port{{Host: 8080, Inside: 80}},
	})
	if err != nil {
		log.Print(err)
	} else {
		fmt.Println(result.Addresses, result.DNS.Nameservers)
	}

	// This runs DEL first.
	if err := store.Delete(ctx, "web"); err != nil {
		log.Fatal(err)
	}
}
