//go:build !linux

package osthread

// Only on Linux does the main thread stand for the process.
func onMainThread() bool { return false }
