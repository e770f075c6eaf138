package procs_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
	"github.com/corral/corral/procs/sandbox/seccomp"
)

// confined is isolated with a read-only root and the default filter.
func confined(t *testing.T) (procs.Spec, *sandbox.Isolation) {
	spec, iso := isolated(t)
	filter, err := seccomp.Default(nil)
	must.NoError(t, err)
	spec.Sandbox.Seccomp, iso.ReadOnlyRoot = filter, true
	return spec, iso
}

func TestIsolatedPython(t *testing.T) {
	python, err := filepath.EvalSymlinks("/usr/bin/python3")
	if err != nil {
		t.Skip("needs /usr/bin/python3")
	}
	// A pool needs /dev/shm, a terminal /dev/pts, and a connection a loopback that is up.
	const program = `
import multiprocessing, os, socket, subprocess, tempfile
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(sum(pool.map(abs, [-1, -2])))
print(os.ttyname(os.openpty()[1]))
server = socket.create_server(("127.0.0.1", 0))
client = socket.socket()
client.connect(server.getsockname())
client.send(subprocess.check_output(["uname", "-n"]))
print(server.accept()[0].recv(9).decode(), tempfile.gettempdir(), len(os.urandom(4)))`
	spec, _ := confined(t)
	spec.Env = append(spec.Env, "PROGRAM="+program)
	must.Eq(t, "3 /dev/pts/0 box /tmp 4", route{supervised: true}.output(t, spec, python+` -c "$PROGRAM"`))
}

func TestIsolatedGoBuild(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("needs the Go toolchain")
	}
	out, err := exec.Command("go", "env", "GOROOT", "GOCACHE").Output()
	must.NoError(t, err)
	goroot, cache, _ := strings.Cut(strings.TrimSpace(string(out)), "\n")
	must.NoError(t, os.MkdirAll(cache, 0o777)) // it is missing under sudo, if root has built nothing

	const program = `package main; import "os"; func main() { name, _ := os.Hostname(); println(name) }`
	spec, iso := confined(t)
	iso.Mounts = append(iso.Mounts, sandbox.Mount{Source: goroot, Target: goroot, ReadOnly: true}, sandbox.Mount{Source: cache, Target: "/cache"})
	spec.Dir = "/tmp"
	spec.Env = append(spec.Env, "PROGRAM="+program, "GO="+goroot+"/bin/go", "GOCACHE=/cache", "GOFLAGS="+os.Getenv("GOFLAGS"))
	must.Eq(t, "box", route{supervised: true}.output(t, spec, `echo "$PROGRAM" >main.go && "$GO" build main.go && ./main`))
}
