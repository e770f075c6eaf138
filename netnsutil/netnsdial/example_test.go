package netnsdial_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/corral/corral/netnsutil/netnsdial"
)

// Check the health of a task that listens only on its own loopback.
func ExampleDial() {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			return netnsdial.Dial(ctx, "/run/netns/task-1", network, address)
		},
	}}
	response, err := client.Get("http://127.0.0.1:8080/health")
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
}
