package cgroupslib

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

const maxBFQWeight, maxPath = 1000, 4095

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
	if device = strings.TrimSpace(device); len(device) > maxPath {
		return "", fmt.Errorf("%.80q is longer than %d bytes", device, maxPath)
	}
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

// diskRates is the rates of some disks, by their numbers.
type diskRates map[string]*IOMax

// of returns a disk's rates, and adds it as unlimited if it is not there.
func (d diskRates) of(device string) *IOMax {
	if d[device] == nil {
		d[device] = unlimitedIO(device)
	}
	return d[device]
}

// ioMax reads the rates of the disks that have any.
func (r *reader) ioMax() diskRates {
	disks := diskRates{}
	if r.h.V2() {
		r.parseIOMax(r.text("io.max"), disks)
		return disks
	}
	for i, rate := range ioRates {
		for device, value := range cgfs.Pairs([]byte(r.text(rate.v1File))) {
			*disks.of(string(device)).rates()[i] = r.parse(rate.v1File, string(value))
		}
	}
	return disks
}

// parseIOMax reads lines such as "8:0 rbps=4096 wbps=max" into disks.
func (r *reader) parseIOMax(text string, disks diskRates) {
	for device, rest := range cgfs.Pairs([]byte(text)) {
		for word := range strings.FieldsSeq(string(rest)) {
			for i, rate := range ioRates {
				if value, ok := strings.CutPrefix(word, rate.v2Key+"="); ok {
					*disks.of(string(device)).rates()[i] = r.parse("io.max", value)
				}
			}
		}
	}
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
		if l.IOWeight == 0 || !r.has(file) {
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
	if r.err != nil || len(l.IOMax) == 0 {
		return r.err
	}
	disks := slices.Clone(l.IOMax)
	for i, m := range disks {
		var err error
		if disks[i].Device, err = deviceNumbers(m.Device); err != nil {
			return fmt.Errorf("IOMax: %w", err)
		}
	}
	if !h.V2() {
		return writeRatesV1(c, h, disks)
	}
	current := r.ioMax()
	for i := 0; r.err == nil && i < len(disks); i++ {
		r.err = writeRates(c, h, current.of(disks[i].Device), disks[i])
	}
	return r.err
}

// writeRates writes those of one disk's rates that are set in m, and keeps current up to date.
func writeRates(c *change, h *cgfs.Handle, current *IOMax, m IOMax) error {
	for i, rate := range m.rates() {
		if !rate.set {
			continue
		}
		file, before := rateLine(h, m.Device, i, *current.rates()[i])
		_, after := rateLine(h, m.Device, i, *rate)
		if err := c.replace(h, file, before, after); errors.Is(err, syscall.ENODEV) {
			return errs.Invalidf("IOMax of %s, which is not a whole disk: %w", m.Device, err)
		} else if err != nil {
			return fmt.Errorf("IOMax of %s: %w", m.Device, err)
		}
		*current.rates()[i] = *rate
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
		old := r.ioMax().of(device)
		if r.err != nil {
			return r.err
		}
		if err = h.Write(rateLine(h, device, 0, *old.rates()[0])); !errors.Is(err, syscall.ENODEV) {
			return err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return cgfs.Unavailablef("there is no such whole disk: %v", err) // not wrapped: it is not the cgroup that is missing
}
