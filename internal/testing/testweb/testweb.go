// Package testweb is a web server to run as a task, and a client for it.
package testweb

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
)

// Listening is the line that the server prints once it can be reached.
const Listening = "listening"

func init() {
	testenv.Program("web-server", func() {
		listener, err := net.Listen("tcp", ":80")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(Listening)
		log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			client, _, _ := net.SplitHostPort(r.RemoteAddr)
			_, _ = io.WriteString(w, "hello, "+client)
		})))
	})
}

// Server returns the command line of a server on port 80, whose every page is
// "hello, " and the client's address. Run it only in a network namespace.
func Server() []string { return testenv.Command("web-server") }

// Fetch returns a page, and uses no proxy for it.
func Fetch(t testing.TB, url string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(testenv.Context(t), http.MethodGet, url, nil)
	must.NoError(t, err)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	must.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must.NoError(t, err)
	return string(page)
}
