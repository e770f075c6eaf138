package cgfake_test

// The cpuset rules of the fake are compared with those of the kernel.
//
//ci:cpus 2
