package netnscni_test

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/netnsutil/netnscni"
)

// The records are from another boot. That of eth1 was being deleted, and only its first
// plugin had been started.
func TestRecordsOfVersion1AreReleased(t *testing.T) {
	r := newRig(t)
	must.NoError(t, os.CopyFS(r.dir+"/cni", os.DirFS("testdata/v1")))
	must.NoError(t, os.Chmod(r.dir+"/cni", 0o700))
	for _, name := range []string{"bridge", "portmap"} {
		r.script(name, `echo "$CNI_COMMAND $CNI_CONTAINERID [$CNI_NETNS] $CNI_IFNAME [$CNI_ARGS] $(cat)" >>calls`)
	}
	must.NoError(t, r.Delete(r.ctx, "/run/netns/web"))
	r.mustBeEmpty()

	const eth0 = "DEL web-k3xq7m2ahd5vnc4r [] eth0 [IgnoreUnknown=1;TASK=web] "
	want := [][]string{
		{eth0, `"type":"portmap"`, `"name":"tasks"`, `"hostPort":8080`, `"10.88.0.2/24"`},
		{eth0, `"type":"bridge"`, `"name":"tasks"`, `"10.88.0.2/24"`},
		{"DEL web-p2c6zj4wbe7tyd3s [] eth1 [] ", `"type":"bridge"`, `"name":"backend"`, `"10.99.0.2/24"`},
	}
	calls := strings.Split(r.read("calls"), "\n")
	must.Len(t, len(want), calls)
	for i, parts := range want {
		for _, part := range parts {
			must.StrContains(t, calls[i], part)
		}
	}
}

func TestTextThatARecordWouldChangeIsRefused(t *testing.T) {
	const latin1 = "caf\xe9"
	r := newRig(t)
	good, path := list(r.leaser()), r.create("web")
	elsewhere, err := netnscni.New(r.dir+"/cni", netnscni.WithPluginDirs(r.dir, "/"+latin1))
	must.NoError(t, err)
	for _, err := range []error{
		failure(r.Add(r.ctx, r.create(latin1), good)),
		failure(r.Add(r.ctx, path, netnscni.Config{List: good.List, Interface: latin1})),
		failure(r.Add(r.ctx, path, netnscni.Config{List: good.List, Args: map[string]string{"TASK": latin1}})),
		failure(elsewhere.Add(r.ctx, path, good)),
	} {
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.ErrorContains(t, err, "not UTF-8")
	}
	r.mustBeEmpty()
	must.NoError(t, r.store.Delete(r.ctx, latin1)) // whose hook is the Runtime's Delete
}
