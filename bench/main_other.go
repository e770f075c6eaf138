//go:build !linux

package main

import "log"

func main() { log.Fatal("bench: the benchmarks need Linux") }
