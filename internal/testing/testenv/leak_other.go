//go:build !linux

package testenv

const isLinux = false

// addKernelObjects adds nothing: off Linux only goroutines are checked.
func addKernelObjects(inventory) error { return nil }
