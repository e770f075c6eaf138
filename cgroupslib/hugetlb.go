package cgroupslib

import (
	"github.com/corral/corral/internal/cgfs"
)

const minHugePage, maxHugePage = 16 << 10, 1 << 40

func hugeTLBFile(h *cgfs.Handle, size int64) string {
	name := itoa(size>>10) + "KB"
	if size >= 1<<30 {
		name = itoa(size>>30) + "GB"
	} else if size >= 1<<20 {
		name = itoa(size>>20) + "MB"
	}
	if h.V2() {
		return "hugetlb." + name + ".max"
	}
	return "hugetlb." + name + ".limit_in_bytes"
}

// pageSizes returns the keys of HugeTLB that a page can have, in order.
func (l Limits) pageSizes() (sizes []int64) {
	for size := int64(minHugePage); size <= maxHugePage; size *= 2 {
		if _, ok := l.HugeTLB[size]; ok {
			sizes = append(sizes, size)
		}
	}
	return sizes
}

// findHugeTLB checks every page size, and returns the file of the last.
func findHugeTLB(h *cgfs.Handle, l Limits) (file string, err error) {
	for _, size := range l.pageSizes() {
		if file = hugeTLBFile(h, size); !h.Has(file) {
			return "", lacks(h, file)
		}
	}
	return file, nil
}

func readHugeTLB(h *cgfs.Handle, l *Limits) error {
	r := reader{h: h}
	for size := int64(minHugePage); size <= maxHugePage; size *= 2 {
		if file := hugeTLBFile(h, size); h.Has(file) {
			if l.HugeTLB == nil {
				l.HugeTLB = map[int64]Limit{}
			}
			l.HugeTLB[size] = inPages(r.limit(file), size)
		}
	}
	return r.err
}

func writeHugeTLB(c *change, h *cgfs.Handle, l Limits) error {
	for _, size := range l.pageSizes() {
		if err := c.putBytes(h, hugeTLBFile(h, size), l.HugeTLB[size], size); err != nil {
			return err
		}
	}
	return nil
}
