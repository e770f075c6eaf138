package cgroupslib

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/corral/corral/internal/cgfs"
)

// A diskStack keeps I/O from being counted twice. The kernel counts a request to a
// device-mapper or RAID device there, and again on the disks beneath it.
//
// Either layer can miss requests: some drivers do not tell the disks whose request it is,
// and some v1 kernels count only devices that have a limit. So the total is that of the
// top layer or of the bottom one, whichever is more.
type diskStack struct {
	// devices are those that the layers were found for, each followed by a space.
	devices []byte
	// top and bottom are nil if none of the devices is built on another.
	top, bottom map[string]bool
	buf         []byte
}

// parse parses a source of IOStats. It allocates only when the list of devices has changed.
func (d *diskStack) parse(src *source, data []byte, s *Stats) error {
	d.buf = d.buf[:0]
	var last []byte
	count := 0
	for line := range bytes.Lines(data) {
		if device := deviceOf(line); device != nil && !bytes.Equal(device, last) {
			d.buf, last = append(append(d.buf, device...), ' '), device
			count++
		}
	}
	if count > 1 && !bytes.Equal(d.buf, d.devices) {
		if err := d.findLayers(strings.Fields(string(d.buf))); err != nil {
			return err
		}
		d.devices = append(d.devices[:0], d.buf...)
	}
	if count < 2 || d.top == nil {
		src.parse(data, s)
		return nil
	}
	src.parse(d.linesOf(d.top, data), s)
	top := s.IO
	src.parse(d.linesOf(d.bottom, data), s)
	s.IO = IOStats{
		larger(top.ReadBytes, s.IO.ReadBytes), larger(top.WriteBytes, s.IO.WriteBytes),
		larger(top.Reads, s.IO.Reads), larger(top.Writes, s.IO.Writes),
	}
	return nil
}

func larger(a, b Metric[uint64]) Metric[uint64] {
	return Metric[uint64]{max(a.Value, b.Value), a.Valid || b.Valid}
}

// deviceOf returns the numbers of the device that a line is about, or nil. Some kernels
// leave out the newline after a device that has no counts.
func deviceOf(line []byte) (device []byte) {
	for {
		word, rest := cgfs.Cut(line, ' ')
		if bytes.IndexByte(word, ':') < 0 {
			return device
		}
		device, line = bytes.TrimSuffix(word, []byte("\n")), rest
	}
}

func (d *diskStack) linesOf(layer map[string]bool, data []byte) []byte {
	d.buf = d.buf[:0]
	for line := range bytes.Lines(data) {
		if layer[string(deviceOf(line))] {
			d.buf = append(d.buf, line...)
		}
	}
	return d.buf
}

func (d *diskStack) findLayers(devices []string) error {
	top, bottom := map[string]bool{}, map[string]bool{}
	for _, device := range devices {
		top[device], bottom[device] = true, true
	}
	stacked := false
	for _, device := range devices {
		beneath, err := disksBeneath(device)
		if err != nil {
			return err
		}
		for _, lower := range beneath {
			if slices.Contains(devices, lower) {
				top[lower], bottom[device], stacked = false, false, true
			}
		}
	}
	if d.top, d.bottom = nil, nil; stacked {
		d.top, d.bottom = top, bottom
	}
	return nil
}

// disksBeneath returns the whole devices that a device is built on, at any depth.
func disksBeneath(device string) (beneath []string, _ error) {
	dir := "/sys/dev/block/" + device + "/slaves/"
	parts, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) { // it has been removed, or there is no sysfs
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, part := range parts {
		// A partition's directory is in that of its disk.
		file := dir + part.Name() + "/dev"
		if _, err := os.Stat(dir + part.Name() + "/partition"); err == nil {
			file = dir + part.Name() + "/../dev"
		}
		numbers, err := os.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		lower := strings.TrimSpace(string(numbers))
		deeper, err := disksBeneath(lower)
		if err != nil {
			return nil, err
		}
		beneath = append(append(beneath, lower), deeper...)
	}
	return beneath, nil
}
