package cgfake

import (
	"crypto/rand"
	"os"
	"syscall"
)

func newBootID() string { return "fake-" + rand.Text() }

// BootID implements cgfs.FS.
func (k *Kernel) BootID() (string, error) {
	defer k.lock()()
	return k.bootID, nil
}

// Reboot kills every process but the caller, which it puts back in the root cgroups, and
// removes all other cgroups. Groups and references from before are gone, but the Host
// goes on working. Injected faults and the list of writes stay.
func (k *Kernel) Reboot() {
	defer k.lock()()
	k.refresh()
	k.bootID = newBootID()
	for _, root := range k.roots {
		for _, c := range root.subtree()[1:] {
			c.values["frozen"] = "0"
			c.remove()
		}
		k.tasks[os.Getpid()].in[root] = root
		root.reset()
	}
	for _, t := range k.tasks {
		k.signal(t, syscall.SIGKILL)
	}
}

// reset gives a root cgroup the state that it has after a boot.
func (c *cgroup) reset() {
	c.values = map[string]string{"cpuset.cpus": mustList(c.k.CPUs).String(), "cpuset.mems": mustList(c.k.Nodes).String()}
	c.enabled, c.usage, c.peak = 0, Usage{}, 0
	clear(c.attrs)
	clear(c.events)
	clear(c.subtreeEvents)
}
