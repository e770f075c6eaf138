package cgroupslib_test

// Some limits are sets of CPUs.
//
//ci:cpus 2
