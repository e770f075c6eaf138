package cgroupslib

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

const maxBFQWeight = 1000

// ioRates is in the order of IOMax.rates.
var ioRates = [...]struct {
	field, v1File, v2Key string
	most                 int64
}{
	{"ReadBPS", "blkio.throttle.read_bps_device", "rbps", math.MaxInt64},
	{"WriteBPS", "blkio.throttle.write_bps_device", "wbps", math.MaxInt64},
	{"ReadIOPS", "blkio.throttle.read_iops_device", "riops", math.MaxUint32 - 1},
	{"WriteIOPS", "blkio.throttle.write_iops_device", "wiops", math.MaxUint32 - 1},
}

func (m *IOMax) rates() [len(ioRates)]*Limit {
	return [...]*Limit{&m.ReadBPS, &m.WriteBPS, &m.ReadIOPS, &m.WriteIOPS}
}

// deviceNumbers returns a disk as the kernel spells it.
func deviceNumbers(device string) (string, error) {
	if strings.HasPrefix(device, "/") {
		major, minor, err := cgfs.BlockDevice(device)
		return fmt.Sprintf("%d:%d", major, minor), err
	}
	first, second, _ := strings.Cut(device, ":")
	major, err1 := strconv.ParseUint(first, 10, 12)
	minor, err2 := strconv.ParseUint(second, 10, 20)
	if err1 != nil || err2 != nil {
		return "", fmt.Errorf(`%.80q is neither an absolute path nor numbers such as "8:0"`, device)
	}
	return fmt.Sprintf("%d:%d", major, minor), nil
}

func weightFiles(h *cgfs.Handle) []string {
	if h.V2() {
		return []string{"io.weight", "io.bfq.weight"}
	}
	return []string{"blkio.bfq.weight"}
}

// ioWeight reads "100", or "default 100" with lines for single disks after it.
func (r *reader) ioWeight(file string) int64 {
	line, _, _ := strings.Cut(r.text(file), "\n")
	return r.parse(file, strings.TrimPrefix(line, "default ")).n
}

func unlimitedIO(device string) *IOMax {
	none := Max(Unlimited)
	return &IOMax{Device: device, ReadBPS: none, WriteBPS: none, ReadIOPS: none, WriteIOPS: none}
}

// ioMax reads the rates of the disks that have any.
func (r *reader) ioMax() map[string]*IOMax {
	disks := map[string]*IOMax{}
	put := func(file, device string, rate int, value string) {
		disks[device] = cmp.Or(disks[device], unlimitedIO(device))
		*disks[device].rates()[rate] = r.parse(file, value)
	}
	if !r.h.V2() {
		for i, rate := range ioRates {
			for device, value := range cgfs.Pairs([]byte(r.text(rate.v1File))) {
				put(rate.v1File, string(device), i, string(value))
			}
		}
		return disks
	}
	for device, rest := range cgfs.Pairs([]byte(r.text("io.max"))) {
		for word := range strings.FieldsSeq(string(rest)) {
			for i, rate := range ioRates {
				if value, ok := strings.CutPrefix(word, rate.v2Key+"="); ok {
					put("io.max", string(device), i, value)
				}
			}
		}
	}
	return disks
}

func readIO(h *cgfs.Handle, l *Limits) error {
	r := reader{h: h}
	for _, file := range weightFiles(h) {
		l.IOWeight = cmp.Or(l.IOWeight, r.ioWeight(file))
	}
	disks := r.ioMax()
	for _, device := range slices.Sorted(maps.Keys(disks)) {
		l.IOMax = append(l.IOMax, *disks[device])
	}
	return r.err
}

func writeIO(c *change, h *cgfs.Handle, l Limits) error {
	r := reader{h: h}
	for _, file := range weightFiles(h) {
		if l.IOWeight == 0 || !h.Has(file) {
			continue
		}
		weight := l.IOWeight
		if strings.Contains(file, "bfq") {
			weight = min(weight, maxBFQWeight)
		}
		old := r.ioWeight(file)
		if r.err != nil {
			return r.err
		}
		if err := c.replace(h, file, itoa(old), itoa(weight)); err != nil {
			return err
		}
	}
	for _, m := range l.IOMax {
		if err := writeRates(c, h, m); errors.Is(err, syscall.ENODEV) {
			return errs.Invalidf("IOMax of %s, which is not a whole disk: %w", m.Device, err)
		} else if err != nil {
			return fmt.Errorf("IOMax of %s: %w", m.Device, err)
		}
	}
	return nil
}

func writeRates(c *change, h *cgfs.Handle, m IOMax) error {
	device, err := deviceNumbers(m.Device)
	if err != nil {
		return err
	}
	r := reader{h: h}
	old := cmp.Or(r.ioMax()[device], unlimitedIO(device))
	if r.err != nil {
		return r.err
	}
	for i, rate := range m.rates() {
		if !rate.set {
			continue
		}
		file, before := rateLine(h, device, i, *old.rates()[i])
		_, after := rateLine(h, device, i, *rate)
		if err := c.replace(h, file, before, after); err != nil {
			return err
		}
	}
	return nil
}

// rateLine returns the write that sets one of ioRates.
func rateLine(h *cgfs.Handle, device string, rate int, l Limit) (file, line string) {
	if h.V2() {
		return "io.max", device + " " + ioRates[rate].v2Key + "=" + l.String()
	}
	return ioRates[rate].v1File, device + " " + itoa(max(l.n, 0))
}

// checkDisk asks the kernel whether a device can be limited, by writing a rate
// that it has already.
func checkDisk(h *cgfs.Handle, name string) error {
	device, err := deviceNumbers(name)
	if err == nil {
		r := reader{h: h}
		old := cmp.Or(r.ioMax()[device], unlimitedIO(device))
		if r.err != nil {
			return r.err
		}
		if err = h.Write(rateLine(h, device, 0, *old.rates()[0])); !errors.Is(err, syscall.ENODEV) {
			return err
		}
	}
	return cgfs.Unavailablef("there is no such whole disk: %v", err) // not wrapped: it is not the cgroup that is missing
}
