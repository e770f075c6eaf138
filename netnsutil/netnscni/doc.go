// Package netnscni connects network namespaces with CNI plugins, and releases what
// the plugins took even after a crash or a reboot.
//
// A [Runtime] records what DEL will need before it runs ADD. Give its Delete method to
// [netnsutil.WithStoreTearDown], and the Store runs DEL whenever it removes a
// namespace. Call [Runtime.Reconcile] when the driver starts, for the namespaces that
// went while it was down.
//
// It needs Linux, CAP_SYS_ADMIN and CAP_NET_ADMIN. Plugins run with the caller's
// environment, in its network namespace and cgroup, and each in a process group of
// its own. A call holds at most 12 descriptors for each namespace that it works on.
//
// # When the caller dies
//
// A plugin that is running goes on to its end, since few can be interrupted safely.
// The next call for that namespace waits for it, and kills it ten seconds after its
// start.
//
// # What it does not promise
//
// DEL releases only what the plugin can find. The bridge plugin, for one, keeps its
// bridge, and finds its masquerading rules only while the namespace exists. A plugin
// that is killed may leave what its own DEL misses. Runtimes that share a directory
// must see the same mounts: a namespace that is not at its path counts as gone.
package netnscni
