package main

import (
	"net"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/internal/testing/testweb"
	"github.com/corral/corral/netnsutil/netnstest"
)

func TestFetchAPageFromATask(t *testing.T) {
	netnstest.Sandbox(t, func() {
		before, err := net.Interfaces()
		must.NoError(t, err)
		in := install(t, nil)
		in.ok(append([]string{"start", "-address=10.88.0.2/24", "-gateway=10.88.0.9", "web"}, testweb.Server()...)...)
		testenv.Eventually(t, "the server", func() bool { return read(in.dir, "tasks/web/stdout") == testweb.Listening })

		_, stderr, status := in.run("start", "-address=10.88.0.2/24", "twin", "true")
		must.Eq(t, failed, status)
		must.StrContains(t, stderr, "10.88.0.2 is in use")
		in.ok("gc")
		must.Eq(t, "hello, 10.88.0.9", testweb.Fetch(t, "http://10.88.0.2/"))
		must.Positive(t, decode[Usage](t, in.ok("stats", "web")).Network.TxBytes)

		in.ok("rm", "-f", "web")
		after, err := net.Interfaces()
		must.NoError(t, err)
		must.Eq(t, before, after)
	})
}
