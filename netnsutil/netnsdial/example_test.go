package netnsdial_test

import (
	"context"
	"fmt"
	"time"

	"github.com/corral/corral/netnsutil/netnsdial"
)

// Check the health of a task that listens only on its own loopback. For an HTTP
// check, call Dial from the DialContext of an http.Transport.
func ExampleDial() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	conn, err := netnsdial.Dial(ctx, "/run/netns/task-1", "tcp", "127.0.0.1:8080")
	if err != nil {
		fmt.Println("unhealthy:", err)
		return
	}
	defer conn.Close()
	fmt.Println("healthy")
}
