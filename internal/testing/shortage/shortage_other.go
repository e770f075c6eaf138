//go:build !linux

package shortage

import "testing"

func skip(t testing.TB) func() {
	t.Skip("needs Linux")
	return nil
}

// LimitDescriptors skips the test.
func LimitDescriptors(t testing.TB, _ int) (lift func()) { return skip(t) }

// Pids skips the test.
func Pids(t *testing.T, _ Round) { skip(t) }

// Isolated skips the test.
func Isolated(t *testing.T, _ func(*testing.T)) { skip(t) }

// OnDisk skips the test.
func OnDisk(t *testing.T, _ string, _ func(*testing.T, *Disk)) { skip(t) }

// Disk exists only on Linux.
type Disk struct{}

// Dir skips the test.
func (*Disk) Dir(t testing.TB) string { skip(t); return "" }

// LimitBlocks skips the test.
func (*Disk) LimitBlocks(t testing.TB, _ int) (lift func()) { return skip(t) }

// LimitInodes skips the test.
func (*Disk) LimitInodes(t testing.TB, _ int) (lift func()) { return skip(t) }

// ReadOnly skips the test.
func (*Disk) ReadOnly(t testing.TB) (lift func()) { return skip(t) }
