package main

import (
	"bufio"
	"net"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testweb"
	"github.com/corral/corral/netnsutil/netnstest"
)

func TestFetchAPageFromTheCommand(t *testing.T) {
	netnstest.Sandbox(t, func() {
		before, err := net.Interfaces()
		must.NoError(t, err)
		for address, want := range map[string]struct{ url, page string }{
			"10.88.0.2/24":  {"http://10.88.0.2/", "hello, 10.88.0.1"},
			"fd00:88::2/64": {"http://[fd00:88::2]/", "hello, fd00:88::1"},
		} {
			cmd := command(t, append([]string{"-address", address, "--"}, testweb.Server()...)...)
			stdout, err := cmd.StdoutPipe()
			must.NoError(t, err)
			must.NoError(t, cmd.Start())
			if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != testweb.Listening+"\n" {
				t.Fatal(finish(t, cmd).stderr)
			}
			must.Eq(t, want.page, testweb.Fetch(t, want.url))
			output(t, command(t, "-address", address, "true")).is(t, 125, "is in use")
			must.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
			finish(t, cmd).is(t, 128+int(syscall.SIGTERM))
		}
		after, err := net.Interfaces()
		must.NoError(t, err)
		must.Eq(t, before, after)
	})
}
