package cgroupslib

import (
	"math"
	"os"
	"runtime"
	"time"

	"github.com/corral/corral/internal/cgfs"
)

// inPages returns a limit as the kernel keeps it: in whole pages of the given
// size, and lifted if it is as much as a 64-bit or 32-bit kernel can count.
func inPages(l Limit, size int64) Limit {
	if !l.finite() {
		return l
	}
	n := l.n / size * size
	if n >= 1<<62 || n == math.MaxInt32*int64(os.Getpagesize())/size*size {
		n = Unlimited
	}
	return Max(n)
}

func paged(l Limit) Limit { return inPages(l, int64(os.Getpagesize())) }

// spell returns an amount of memory as the cgroup's version writes it.
func spell(h *cgfs.Handle, l Limit) string {
	if h.V2() {
		return l.String()
	}
	return itoa(l.n)
}

// putBytes is put for an amount in pages of the given size. It passes over the zero Limit.
func (c *change) putBytes(h *cgfs.Handle, file string, l Limit, page int64) error {
	if !l.set {
		return nil
	}
	r := reader{h: h}
	old := inPages(r.limit(file), page)
	if r.err != nil {
		return r.err
	}
	return c.replace(h, file, spell(h, old), spell(h, inPages(l, page)))
}

func (c *change) putMemory(h *cgfs.Handle, file string, l Limit) error {
	return c.putBytes(h, file, l, int64(os.Getpagesize()))
}

func writeMemory(c *change, h *cgfs.Handle, l Limits) error {
	if h.V2() {
		return writeMemoryV2(c, h, l)
	}
	return writeMemoryV1(c, h, l)
}

func readMemory(h *cgfs.Handle, l *Limits) error {
	if h.V2() {
		return readMemoryV2(h, l)
	}
	return readMemoryV1(h, l)
}

// Each CPU charges a cgroup up to 64 pages ahead of use. A write to a limit makes the
// CPUs give those back, but does not wait for them.
const (
	chargeBatch   = 64
	refundTimeout = 200 * time.Millisecond
)

// nearlyFits reports whether such charges alone could put a group over a limit.
func nearlyFits(used, limit int64) bool {
	return used-limit <= chargeBatch*int64(os.Getpagesize())*int64(runtime.NumCPU()+1)
}
