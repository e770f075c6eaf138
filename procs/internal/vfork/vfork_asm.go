//go:build linux && (amd64 || arm64) && gc

package vfork

// Supported reports whether [Clone] is written for this platform.
const Supported = true

func clone(args *Args, calls *Call, failed *bool) int

func fileLimit() (soft, hard uint64)
