package netnscni_test

// The plugins are slow in a guest, and namespaces know nothing of cgroups.
//
//ci:skip *-v2
