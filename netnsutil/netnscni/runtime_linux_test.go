package netnscni_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netlink"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnscni"
)

// The plugins in this file are scripts, which fail in ways that the real ones seldom do.

func TestAddCanBeRepeated(t *testing.T) {
	r := newRig(t)
	c, path := list(r.leaser()), r.create("a")
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			if _, err := r.Add(r.ctx, path, c); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	first := r.leases()
	must.Len(t, 1, first)
	must.ErrorIs(t, failure(r.Add(r.ctx, path, list(r.leaser(), r.leaser()))), fs.ErrExist)

	// The name passes to a new namespace, which is reached by another path.
	r.unmount(path)
	r.create("a")
	must.NoError(t, os.Symlink(r.names, r.dir+"/link"))
	r.add(r.dir+"/link/a", c)
	must.Len(t, 1, r.leases())
	must.NotEq(t, first, r.leases())
	c.Interface = "eth1"
	r.add(path, c)
	must.Len(t, 2, r.leases())

	// After a reboot the Store has no record of the name.
	r.unmount(path)
	must.NoError(t, r.store.Delete(r.ctx, "a"))
	r.mustBeEmpty()
}

func TestRefusalsRunNoPlugin(t *testing.T) {
	r := newRig(t)
	plugin, path := r.script("noting", "echo $CNI_COMMAND >>calls"), r.create("a")
	must.ErrorIs(t, failure(r.Add(r.ctx, here, list(plugin))), fs.ErrInvalid)
	must.ErrorIs(t, failure(r.Add(r.ctx, path+"-absent", list(plugin))), fs.ErrNotExist)
	must.ErrorIs(t, failure(r.Add(r.ctx, "/dev/null", list(plugin))), netnsutil.ErrNotNamespace)
	for _, absent := range []string{`{"type": "absent"}`, `{"type": "noting", "ipam": {"type": "absent"}}`, `{"type": "../bin/sh"}`} {
		err := failure(r.Add(r.ctx, path, list(plugin, absent)))
		must.ErrorIs(t, err, fs.ErrNotExist)
		must.ErrorContains(t, err, "no plugin")
	}
	must.NoError(t, netnsutil.Do(path, func() error {
		return netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "eth0"}})
	}))
	must.ErrorIs(t, failure(r.Add(r.ctx, path, list(plugin))), fs.ErrExist)

	must.NoError(t, os.Chmod(r.dir+"/cni", 0o770))
	must.ErrorContains(t, r.Delete(r.ctx, path), "can be written by another user")
	must.NoError(t, os.Chmod(r.dir+"/cni", 0o700))
	must.Eq(t, "", r.read("calls"))
	r.mustBeEmpty()
}

func TestFailedPluginIsRolledBack(t *testing.T) {
	r := newRig(t)
	path, later := r.create("a"), r.script("later", "echo $CNI_COMMAND >>calls")
	for says, body := range map[string]string{
		"no room; it is full":       `echo '{"code": 7, "msg": "no room", "details": "it is full"}'; exit 1`,
		`exit status 3: "on fire"`:  `echo on fire >&2; exit 3`,
		"has a null":                `echo '{"cniVersion": "0.4.0", "ips": [null]}'; exit`,
		"signal: killed":            `kill -9 $$`,
		"unmarshal":                 `echo nonsense; exit`,
		"over 1048576 bytes":        `head -c 2000000 /dev/zero`,
		`exit status 1: "yyyyyyyyy`: `yes | head -c 100000 | tr -d '\n' >&2; exit 1`,
	} {
		bad := r.script("bad", `if [ $CNI_COMMAND = ADD ]; then `+body+`; fi`)
		err := failure(r.Add(r.ctx, path, list(r.leaser(), bad, later)))
		must.ErrorContains(t, err, says)
		must.ErrorContains(t, err, `"bad"`)
		must.Less(t, 2000, len(err.Error()))
		r.mustBeEmpty()
	}
	must.Eq(t, "", r.read("calls"))
}

func TestFailedDeleteIsRepeated(t *testing.T) {
	r := newRig(t)
	fussy := r.script("fussy", `cat >$CNI_COMMAND.json; [ $CNI_COMMAND != DEL -o -e allowed ] || { echo not now; exit 1; }`)
	path := r.create("a")
	r.add(path, list(fussy, r.leaser()))
	must.ErrorContains(t, r.store.Delete(r.ctx, "a"), "not now")
	must.ErrorIs(t, r.Check(r.ctx, path), fs.ErrNotExist)
	must.ErrorContains(t, failure(r.Reconcile(r.ctx)), path)
	must.FileExists(t, path)

	r.touch("allowed")
	released, err := r.Reconcile(r.ctx)
	must.NoError(t, err)
	must.Eq(t, []string{path}, released)
	must.StrContains(t, r.read("DEL.json"), "prevResult")
}

// hang has two children, which keep its pipes. One has left its process group.
const hang = `sleep 1000 & first=$!; setsid sh -c "echo $$ $first \$\$ >pids; exec sleep 1000" & wait`

func (r *rig) awaitHungPluginsEnd() {
	pids := strings.Fields(r.read("pids"))
	must.Len(r.t, 3, pids)
	for _, pid := range pids {
		testenv.Eventually(r.t, "the end of process "+pid, func() bool {
			cmdline, _ := os.ReadFile("/proc/" + pid + "/cmdline") // a zombie has none
			return len(cmdline) == 0
		})
	}
}

// cancelOn returns a context that ends once a plugin has written a file.
func (r *rig) cancelOn(name string) context.Context {
	ctx, cancel := context.WithCancel(r.ctx)
	go func() {
		defer cancel()
		for r.read(name) == "" && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
	}()
	return ctx
}

func TestHungPluginIsKilledAndRolledBack(t *testing.T) {
	r := newRig(t)
	hung := r.script("hung", `if [ $CNI_COMMAND = ADD ]; then echo waiting for a server >&2; `+hang+`; fi`)
	err := failure(r.Add(r.cancelOn("pids"), r.create("a"), list(r.leaser(), hung)))
	must.ErrorIs(t, err, context.Canceled)
	must.ErrorContains(t, err, "waiting for a server")
	r.mustBeEmpty()
	r.awaitHungPluginsEnd()
}

// Without the container's ID in its environment, the child is passed over by the first
// kill, as one is that is in execve. It gets the ID back once its parent has been reaped.
func TestRollbackKillsWhatTheFirstKillMissed(t *testing.T) {
	r := newRig(t)
	const child = `echo $$ >pids; while kill -0 $1; do sleep 0.01; done; CNI_CONTAINERID=$2 exec sleep 1000`
	hung := r.script("hung", `if [ $CNI_COMMAND = ADD ]; then
		setsid env -u CNI_CONTAINERID sh -c '`+child+`' child $$ $CNI_CONTAINERID >/dev/null 2>&1 & wait; fi`)
	must.ErrorIs(t, failure(r.Add(r.cancelOn("pids"), r.create("a"), list(r.leaser(), hung))), context.Canceled)
	r.mustBeEmpty()
}

func TestHungRollbackIsLeftToReconcile(t *testing.T) {
	r := newRig(t)
	hung := r.script("hung", `[ -e mended ] || { echo $CNI_COMMAND >>calls; sleep 1000; }`)
	never := r.script("never", "exit 1")
	hasty, _, err := openDriver(r.names, r.dir, netnscni.WithTimeouts(100*time.Millisecond, time.Minute))
	must.NoError(t, err)
	path := r.create("a")
	err = failure(hasty.Add(r.cancelOn("calls"), path, list(r.leaser(), hung, never)))
	must.ErrorIs(t, err, context.Canceled)
	must.ErrorContains(t, err, "left to Delete or Reconcile")

	r.touch("mended")
	released, err := r.Reconcile(r.ctx)
	must.NoError(t, err)
	must.Eq(t, []string{path}, released)
	r.mustBeEmpty()
}

func TestBrokenAttachmentsDoNotHoldUpTheRest(t *testing.T) {
	r := newRig(t)
	r.add(r.create("damaged"), list(r.script("idle", "")))
	record := r.glob("cni/*/eth0/record.json")[0]
	sound := r.script("sound", `[ $CNI_COMMAND != DEL ] || echo $CNI_COMMAND >released`)
	hung := r.script("hung", `[ $CNI_COMMAND != DEL -o -e mended ] || sleep 1000`)
	for name, plugin := range map[string]string{"hung": hung, "sound": sound} {
		path := r.create(name)
		r.add(path, list(plugin))
		r.unmount(path)
	}
	must.NoError(t, os.WriteFile(record, []byte("{"), 0))
	ctx, cancel := context.WithCancel(r.ctx)
	var wg sync.WaitGroup
	var released []string
	var err error
	wg.Go(func() { released, err = r.Reconcile(ctx) })
	testenv.Eventually(t, "the sound one", func() bool { return r.read("released") != "" && len(r.glob("cni/*")) == 2 })
	cancel()
	wg.Wait()
	must.Eq(t, []string{r.names + "/sound"}, released)
	must.ErrorIs(t, err, context.Canceled)
	must.ErrorContains(t, err, record+" is damaged")

	must.NoError(t, os.WriteFile(record, []byte(`{"version": 2}`), 0))
	must.ErrorIs(t, r.Delete(r.ctx, r.names+"/damaged"), errors.ErrUnsupported)
	must.NoError(t, os.RemoveAll(filepath.Dir(record)))
	r.touch("mended")
}

func withPorts(plugin string) string {
	return strings.Replace(plugin, "{", `{"capabilities": {"portMappings": true}, `, 1)
}

func TestDeleteWaitsForTheOrphanedPlugin(t *testing.T) {
	r := newRig(t, netnscni.WithTimeouts(time.Minute, time.Hour))
	slow := r.script("slow", `if [ $CNI_COMMAND = ADD ]; then echo $$ >started; until [ -e go ]; do sleep 0.01; done; fi
		echo $CNI_COMMAND >>calls`)
	kill, _ := r.startDriver(list(withPorts(slow)))
	r.await("started")
	kill()
	ctx, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
	defer cancel()
	must.ErrorIs(t, r.Delete(ctx, r.names+"/a"), context.DeadlineExceeded)
	r.touch("go")
	must.NoError(t, r.store.Delete(r.ctx, "a"))
	must.Eq(t, "ADD\nDEL", r.read("calls"))
}

func TestHungOrphanIsKilled(t *testing.T) {
	r := newRig(t, netnscni.WithTimeouts(time.Minute, 0))
	hung := r.script("hung", `if [ $CNI_COMMAND = ADD ]; then `+hang+`; fi`)
	kill, _ := r.startDriver(list(r.leaser(), withPorts(hung)))
	r.await("pids")
	kill()
	r.reconcile()
	r.awaitHungPluginsEnd()
}

func TestCheckNeedsVersion040(t *testing.T) {
	r := newRig(t)
	r.script("old", `echo '{"cniVersion": "0.3.1"}'; exit`)
	path := r.create("a")
	r.add(path, netnscni.Config{List: []byte(`{"cniVersion": "0.3.1", "name": "old", "type": "old"}`)})
	must.ErrorIs(t, r.Check(r.ctx, path), errors.ErrUnsupported)
}
