package procs_test

// Linux 6.1 is covered by its other layouts and by arm64, and v2 by three other kernels.
//
//ci:skip 6.1-v2
