package procs_test

// These tests take minutes in a guest. They run on the oldest and the newer kernels with
// v2, and on 6.1 with v1, which is all that procs uses of a hybrid host.
//
//ci:skip 6.1-v2 6.1-hybrid 5.10-v1
