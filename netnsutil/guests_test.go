package netnsutil_test

// Namespaces know nothing of cgroups, so one layout for each kernel is enough.
//
//ci:skip *-v1 *-hybrid
