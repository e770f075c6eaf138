// Package netnstest tests code that uses netnsutil, without root.
//
// [New] returns a fake host behind the real [netnsutil.Store]. It works on any
// system and in parallel tests, and lets a test age namespaces, put processes in
// them and make operations fail. It suits tests of what a driver creates,
// connects, deletes and reconciles.
//
// Packages netnslink and netnscni recognise a fake namespace by its path, and need
// no option. On it every bridge exists, and so does every CNI plugin: the first of a
// list makes the link and leases an address in 198.18.0.0/16, and the others do
// nothing. A netnscni.Runtime keeps real records, and so needs Linux.
//
// Only the tasks of a fake host from procstest can enter a fake namespace: its path is
// an empty file, which [netnsutil.Do] and procs.Start refuse. A test that starts a real
// process in a namespace, dials into one or sends traffic calls [Sandbox] instead,
// and gets the real kernel with a /run/netns and a network of its own. That needs Linux,
// and for a plain user permission to make user namespaces; otherwise the test is
// skipped with the reason.
package netnstest
