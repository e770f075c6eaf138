//go:build !(linux && (amd64 || arm64) && gc)

package vfork

// Supported reports whether [Clone] is written for this platform.
const Supported = false

func clone(*Args, *Call, *bool) int { return -38 } // ENOSYS

func fileLimit() (soft, hard uint64) { return 0, 0 }
