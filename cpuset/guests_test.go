package cpuset_test

// The tests reserve cores and read the topology.
//
//ci:cpus 8
