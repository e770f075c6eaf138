package main

// Some tasks have cores of their own.
//
//ci:cpus 6.12-v2
