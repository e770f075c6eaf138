package cgroupslib

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
)

const minHugePage, maxHugePage = 16 << 10, 1 << 40

// hugeTLBFiles returns the files that limit the use of huge pages of a size, and their
// reservation. Linux 5.7 brought the second.
func hugeTLBFiles(h *cgfs.Handle, size int64) (use, reservation string) {
	name := itoa(size>>10) + "KB"
	if size >= 1<<30 {
		name = itoa(size>>30) + "GB"
	} else if size >= 1<<20 {
		name = itoa(size>>20) + "MB"
	}
	suffix := ".limit_in_bytes"
	if h.V2() {
		suffix = ".max"
	}
	return "hugetlb." + name + suffix, "hugetlb." + name + ".rsvd" + suffix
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
	r := reader{h: h}
	for _, size := range l.pageSizes() {
		if file, _ = hugeTLBFiles(h, size); !r.has(file) {
			return "", cmp.Or(r.err, lacks(h, file))
		}
	}
	return file, nil
}

// hasReservationLimits reports whether a cgroup can limit the reservation of huge pages.
func hasReservationLimits(h *cgfs.Handle) (bool, error) {
	for size := int64(minHugePage); size <= maxHugePage; size *= 2 {
		_, file := hugeTLBFiles(h, size)
		if has, err := h.Exists(file); has || err != nil {
			return has, err
		}
	}
	return false, nil
}

func readHugeTLB(h *cgfs.Handle, l *Limits) error {
	r := reader{h: h}
	for size := int64(minHugePage); size <= maxHugePage; size *= 2 {
		file, _ := hugeTLBFiles(h, size)
		if limit := r.limit(file); limit.set {
			if l.HugeTLB == nil {
				l.HugeTLB = map[int64]Limit{}
			}
			l.HugeTLB[size] = inPages(limit, size)
		}
	}
	return r.err
}

// writeHugeTLB limits reservations too. With only its use limited, a task's mmap would
// succeed, and it would get SIGBUS when it touched the pages.
func writeHugeTLB(c *change, h *cgfs.Handle, l Limits) error {
	for _, size := range l.pageSizes() {
		r := reader{h: h}
		use, reservation := hugeTLBFiles(h, size)
		err := c.putBytes(h, use, l.HugeTLB[size], size)
		if err == nil && r.has(reservation) {
			err = c.putBytes(h, reservation, l.HugeTLB[size], size)
		}
		if errors.Is(err, syscall.EBUSY) {
			return fmt.Errorf("HugeTLB[%d] is %v: %w or reserved (%w)", size, l.HugeTLB[size], ErrBelowUsage, err)
		} else if err = cmp.Or(err, r.err); err != nil {
			return err
		}
	}
	return nil
}
