package netnslink_test

// Namespaces know nothing of cgroups, so one guest for each kernel is enough.
//
//ci:skip 5.10-v2 6.1-v2
