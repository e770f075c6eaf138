package nettest

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/internal/nsys"
	"github.com/corral/corral/netnsutil/netnsdial"
)

// Here is the path of the sandbox's own network, the tests' host.
const Here = "/proc/self/ns/net"

// NamesDir returns a directory for a Store. Its namespaces end with the test.
func NamesDir(t testing.TB) string {
	NeedKernel(t)
	top := filepath.Join("/run", testenv.Name())
	must.NoError(t, os.Mkdir(top, 0o755))
	must.NoError(t, unix.Mount("tmpfs", top, "tmpfs", 0, "mode=755"))
	t.Cleanup(func() {
		must.NoError(t, unix.Unmount(top, unix.MNT_DETACH))
		must.NoError(t, os.Remove(top))
	})
	return filepath.Join(top, "netns")
}

// Nothing is the wanted function of a pass that removes everything.
func Nothing(context.Context) ([]string, error) { return nil, nil }

// Network describes the links, addresses and routes of the namespace at path. It leaves
// out the link-local and multicast ones, which the kernel adds in its own time.
func Network(t testing.TB, path string) (lines []string) {
	t.Helper()
	ctx := context.Background()
	automatic := func(ip net.IP) bool { return ip.IsLinkLocalUnicast() || ip.IsMulticast() }
	must.NoError(t, netnsutil.Do(path, func() error {
		links, err := nsys.Dump(ctx, netlink.LinkList)
		if err != nil {
			return err
		}
		for _, link := range links {
			lines = append(lines, fmt.Sprint("link ", link.Attrs().Name, " mtu ", link.Attrs().MTU))
		}
		addrs, err := nsys.Dump(ctx, func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
		if err != nil {
			return err
		}
		for _, addr := range addrs {
			if !automatic(addr.IP) {
				lines = append(lines, fmt.Sprint("address ", addr.IPNet))
			}
		}
		routes, err := nsys.Dump(ctx, func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
		for _, route := range routes {
			if route.Dst != nil && !automatic(route.Dst.IP) {
				lines = append(lines, fmt.Sprint("route ", route.Dst, " via ", route.Gw))
			}
		}
		return err
	}))
	slices.Sort(lines)
	return lines
}

// Talk listens on one address in the namespace at to, dials another from the
// namespace at from, and sends size bytes.
func Talk(t testing.TB, from, dial, to, listen string, size int) {
	t.Helper()
	ctx := testenv.Context(t)
	listener, err := netnsdial.Listen(ctx, to, "tcp", listen)
	must.NoError(t, err)
	defer listener.Close()
	client, err := netnsdial.Dial(ctx, from, "tcp", dial)
	must.NoError(t, err)
	defer client.Close()
	server, err := listener.Accept()
	must.NoError(t, err)
	defer server.Close()
	go func() { _, _ = client.Write(make([]byte, size)) }() // a failure shows in the read
	_, err = io.ReadFull(server, make([]byte, size))
	must.NoError(t, err)
}

// SetSysctl changes a setting of the sandbox's network until the test ends.
func SetSysctl(t testing.TB, name, value string) {
	path := "/proc/sys/net/" + name
	old, err := os.ReadFile(path)
	must.NoError(t, err)
	must.NoError(t, os.WriteFile(path, []byte(value), 0))
	t.Cleanup(func() { must.NoError(t, os.WriteFile(path, old, 0)) })
}
