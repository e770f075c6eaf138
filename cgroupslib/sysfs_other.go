//go:build !linux

package cgroupslib

func onlineStamp(int) uint64 { return 0 }

func markedDelegated(string) bool { return false }
