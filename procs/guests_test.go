package procs_test

// These tests take minutes in a guest, and have 6.1 in one guest and v2 in three.
//
//ci:skip 6.1-v2
