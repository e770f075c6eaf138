package netnscni_test

//ci:needs cni iptables

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/internal/nettest"
	"github.com/corral/corral/netnsutil/netnscni"
)

const (
	here            = nettest.Here
	standardPlugins = "/usr/lib/cni"
	portmap         = `{"type": "portmap", "capabilities": {"portMappings": true}}`
)

// A rig is a driver in the sandbox, which is the plugins' host. When the test ends, its
// two passes must leave no lease, link, route, rule or record.
type rig struct {
	*netnscni.Runtime
	store *netnsutil.Store
	t     *testing.T
	ctx   context.Context

	names string // the Store's directory
	dir   string // has the records in cni, the leases in leases, and the test's plugins
}

// openDriver is what a driver does when it starts.
func openDriver(names, dir string, opts ...netnscni.Option) (*netnscni.Runtime, *netnsutil.Store, error) {
	cni, err := netnscni.New(dir+"/cni", append([]netnscni.Option{netnscni.WithPluginDirs(dir, standardPlugins)}, opts...)...)
	if err != nil {
		return nil, nil, err
	}
	store, err := netnsutil.NewStore("driver", netnsutil.WithDir(names), netnsutil.WithStoreTearDown(cni.Delete))
	return cni, store, err
}

func newRig(t *testing.T, opts ...netnscni.Option) *rig { return newRigIn(t, t.TempDir(), opts...) }

func newRigIn(t *testing.T, dir string, opts ...netnscni.Option) *rig {
	r := &rig{t: t, ctx: testenv.Context(t), names: nettest.NamesDir(t), dir: dir}
	var err error
	r.Runtime, r.store, err = openDriver(r.names, r.dir, opts...)
	must.NoError(t, err)
	before := nettest.Network(t, here)
	t.Cleanup(func() {
		r.reconcile()
		if bridge, err := netlink.LinkByName("cni0"); err == nil { // the plugin keeps it
			must.NoError(t, netlink.LinkDel(bridge))
		}
		testenv.Eventually(t, "the links of namespaces that the kernel is ending", func() bool {
			return len(nettest.Network(t, here)) == len(before)
		})
		must.Eq(t, before, nettest.Network(t, here))
	})
	return r
}

// reconcile removes everything.
func (r *rig) reconcile() {
	r.t.Helper()
	_, err := r.store.Reconcile(r.ctx, nettest.Nothing, netnsutil.WithGrace(0))
	must.NoError(r.t, err)
	must.NoError(r.t, failure(r.Reconcile(r.ctx)))
	r.mustBeEmpty()
}

func (r *rig) mustBeEmpty() {
	r.t.Helper()
	must.SliceEmpty(r.t, r.leases())
	must.SliceEmpty(r.t, r.glob("cni/*"))
}

func (r *rig) glob(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(r.dir, pattern))
	must.NoError(r.t, err)
	return paths
}

func (r *rig) leases() []string { return r.glob("leases/*/[0-9f]*") }

func (r *rig) create(name string) string {
	path, err := r.store.Create(r.ctx, name)
	must.NoError(r.t, err)
	return path
}

// unmount takes a namespace's name behind the Store's back, as a reboot does.
func (r *rig) unmount(path string) {
	must.NoError(r.t, unix.Unmount(path, unix.MNT_DETACH))
	must.NoError(r.t, os.Remove(path))
	must.NoError(r.t, os.Remove(filepath.Join(r.names+".owners", filepath.Base(path))))
}

func (r *rig) add(path string, c netnscni.Config) netnscni.Result {
	r.t.Helper()
	result, err := r.Add(r.ctx, path, c)
	must.NoError(r.t, err)
	return result
}

func list(plugins ...string) netnscni.Config {
	return netnscni.Config{List: fmt.Appendf(nil, `{"cniVersion": "1.0.0", "name": "tasks", "plugins": [%s]}`, strings.Join(plugins, ","))}
}

// standard returns the configuration of a real plugin that leases from host-local.
func (r *rig) standard(settings string) string {
	if _, err := os.Stat(standardPlugins); err != nil {
		r.t.Skip("needs the package containernetworking-plugins")
	}
	return fmt.Sprintf(`{%s, "dns": {"nameservers": ["10.88.0.53"], "search": ["tasks.test"]}, "ipam": {"type": "host-local",
		"dataDir": "%s/leases", "subnet": "10.88.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}`, settings, r.dir)
}

// script makes a plugin of a shell script, and returns its configuration. The script
// runs in the rig's directory. Unless it exits, it then passes on an empty result.
func (r *rig) script(name, body string) string {
	text := fmt.Sprintf("#!/bin/sh\ncd %q\n%s\necho '{\"cniVersion\": \"1.0.0\"}'\n", r.dir, body)
	must.NoError(r.t, os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o700))
	return fmt.Sprintf(`{"type": %q}`, name)
}

// leaser is a plugin that does nothing but hold a lease.
func (r *rig) leaser() string {
	return r.script("leaser", `case $CNI_COMMAND in
		ADD) mkdir -p leases/tasks && : >leases/tasks/0$CNI_CONTAINERID || exit ;;
		DEL) rm -f leases/tasks/0$CNI_CONTAINERID || exit ;;
		esac`)
}

func (r *rig) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(r.dir, name)) // "" is never what a test wants
	return strings.TrimSpace(string(data))
}

func (r *rig) touch(name string) {
	must.NoError(r.t, os.WriteFile(filepath.Join(r.dir, name), nil, 0o600))
}

func (r *rig) await(name string) {
	testenv.Eventually(r.t, "the file "+name, func() bool { return r.read(name) != "" })
}

// needNAT returns a function that lists the sandbox's NAT rules for attachments.
func needNAT(t *testing.T) (rules func() []string) {
	nettest.RealRoot(t)
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	if out, err := exec.Command("iptables", "-t", "nat", "-S").CombinedOutput(); err != nil {
		t.Skipf("needs iptables with NAT: %v: %s", err, out)
	}
	return func() (rules []string) {
		out, err := exec.Command("iptables", "-t", "nat", "-S").Output()
		must.NoError(t, err)
		for line := range strings.Lines(string(out)) {
			// portmap keeps the chains that all attachments share.
			if strings.Contains(strings.ReplaceAll(line, "CNI-HOSTPORT-", ""), "CNI-") {
				rules = append(rules, line)
			}
		}
		return rules
	}
}
