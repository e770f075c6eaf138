package cgfake

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
)

type place int

const (
	everywhere place = iota
	belowRoot
	rootOnly
)

// control describes a control file. Without read, it reads as what was stored, or
// as initial. Without write it cannot be written.
type control struct {
	controller cgfs.Controller
	where      place
	initial    string
	read       func(*cgroup) string
	write      writer
}

type writer func(c *cgroup, name, value string) error

// The tables are filled by init, since their functions refer back to them.
var filesV1, filesV2 = map[string]*control{}, map[string]*control{}

func init() {
	const all = cgfs.All
	filesV1["release_agent"] = &control{controller: all, where: rootOnly}
	for _, name := range []string{"cgroup.procs", "tasks"} {
		filesV1[name] = &control{controller: all, read: readProcs, write: writeProcs}
	}
	filesV1["freezer.state"] = &control{cgfs.Freezer, belowRoot, "", func(c *cgroup) string { return pick(c.frozen(), "FROZEN", "THAWED") }, writeFreezer}
	filesV1["freezer.self_freezing"] = &control{cgfs.Freezer, belowRoot, "", readFreeze, nil}
	filesV1["freezer.parent_freezing"] = &control{cgfs.Freezer, belowRoot, "", func(c *cgroup) string { return pick(c.parent.frozen(), "1", "0") }, nil}

	filesV2["cgroup.procs"] = &control{controller: all, read: readProcs, write: writeProcs}
	filesV2["cgroup.controllers"] = &control{controller: all, read: func(c *cgroup) string { return spaced(c.offered()) }}
	filesV2["cgroup.subtree_control"] = &control{controller: all, read: func(c *cgroup) string { return spaced(c.enabled) }, write: writeSubtree}
	for _, name := range []string{"cgroup.max.depth", "cgroup.max.descendants"} { // stored, but not enforced
		filesV2[name] = &control{all, everywhere, "max", nil, orMax(number(0, math.MaxInt32, syscall.ERANGE))}
	}
	filesV2["cgroup.type"] = &control{all, belowRoot, "domain", nil, nil}
	filesV2["cgroup.freeze"] = &control{all, belowRoot, "", readFreeze, writeFreezer}
	filesV2["cgroup.kill"] = &control{all, belowRoot, "", nil, writeKill}
	filesV2["cgroup.events"] = &control{all, belowRoot, "", func(c *cgroup) string {
		return "populated " + pick(c.populated(), "1", "0") + "\nfrozen " + pick(c.frozen(), "1", "0")
	}, nil}
	const idle = " avg10=0.00 avg60=0.00 avg300=0.00 total=0"
	for _, name := range []string{"cpu.pressure", "memory.pressure", "io.pressure"} {
		filesV2[name] = &control{controller: all, initial: "some" + idle + "\nfull" + idle}
	}

	for _, files := range []map[string]*control{filesV1, filesV2} {
		files["pids.max"] = &control{cgfs.Pids, belowRoot, "max", nil, orMax(number(0, 4194304, syscall.EINVAL))}
		files["pids.current"] = &control{cgfs.Pids, belowRoot, "", func(c *cgroup) string { return strconv.Itoa(len(c.members(true))) }, nil}
		files["pids.events"] = &control{cgfs.Pids, belowRoot, "max 0", nil, nil}
	}
	addCPU()
	addMemory()
	addCpuset()
	addIO()
}

func pick(cond bool, yes, no string) string {
	if cond {
		return yes
	}
	return no
}

func spaced(c cgfs.Controller) string { return strings.Join((c &^ cgfs.Builtin).Names(), " ") }

// number stores a number in a range.
func number(least, most int64, outside syscall.Errno) writer {
	return func(c *cgroup, name, value string) error {
		n, err := strconv.ParseInt(value, 0, 64)
		if err != nil {
			return syscall.EINVAL
		} else if n < least || n > most {
			return outside
		}
		c.values[name] = strconv.FormatInt(n, 10)
		return nil
	}
}

func orMax(w writer) writer {
	return func(c *cgroup, name, value string) error {
		if value != "max" {
			return w(c, name, value)
		}
		c.values[name] = value
		return nil
	}
}

func writeSubtree(c *cgroup, _, value string) error {
	enabled := c.enabled
	for word := range strings.FieldsSeq(value) {
		one := cgfs.ParseControllers(word[1:]) &^ cgfs.Builtin
		switch {
		case one == 0 || word[0] != '+' && word[0] != '-':
			return syscall.EINVAL
		case word[0] == '-':
			enabled &^= one
		case one&c.offered() == 0:
			return syscall.ENOENT
		default:
			enabled |= one
		}
	}
	// The kernel would turn threaded here for some controllers. Nothing in this
	// module lets it come to that.
	if enabled&^c.enabled != 0 && c.parent != nil && len(c.members(false)) > 0 {
		return syscall.EBUSY
	}
	for _, child := range c.children {
		if child.enabled&^enabled != 0 {
			return syscall.EBUSY
		}
	}
	c.enabled = enabled
	for _, child := range c.children {
		maps.DeleteFunc(child.values, func(name, _ string) bool { return filesV2[name] != nil && child.control(name) == nil })
	}
	return nil
}

func addIO() {
	filesV1["blkio.bfq.weight"] = &control{cgfs.IO, belowRoot, "100", nil, number(1, 1000, syscall.ERANGE)}
	for _, rate := range []string{"read_bps", "write_bps", "read_iops", "write_iops"} {
		filesV1["blkio.throttle."+rate+"_device"] = &control{controller: cgfs.IO, write: writeRateV1}
	}
	for _, name := range []string{"io_service_bytes_recursive", "io_serviced_recursive"} {
		filesV1["blkio.throttle."+name] = &control{controller: cgfs.IO, initial: "Total 0"}
	}
	filesV2["io.weight"] = &control{cgfs.IO, belowRoot, "default 100", nil, func(c *cgroup, name, value string) error {
		err := number(1, 10000, syscall.EINVAL)(c, name, strings.TrimPrefix(value, "default "))
		if err == nil {
			c.values[name] = "default " + c.values[name]
		}
		return err
	}}
	filesV2["io.max"] = &control{cgfs.IO, belowRoot, "", nil, writeRatesV2}
	filesV2["io.stat"] = &control{controller: cgfs.IO}
}

// editDisk replaces a disk's line in a file; an empty line is dropped. Every disk
// exists but those of major number 0.
func editDisk(c *cgroup, name, value string, edit func(old, setting string) (string, error)) error {
	disk, setting, _ := strings.Cut(value, " ")
	if strings.HasPrefix(disk, "0:") {
		return syscall.ENODEV
	}
	disks := map[string]string{}
	for key, rest := range cgfs.Pairs([]byte(c.values[name])) {
		disks[string(key)] = string(rest)
	}
	line, err := edit(disks[disk], setting)
	if err != nil {
		return err
	}
	disks[disk] = line
	var lines []string
	for _, disk := range slices.Sorted(maps.Keys(disks)) {
		if disks[disk] != "" {
			lines = append(lines, disk+" "+disks[disk])
		}
	}
	c.values[name] = strings.Join(lines, "\n")
	return nil
}

func writeRateV1(c *cgroup, name, value string) error {
	return editDisk(c, name, value, func(_, setting string) (string, error) {
		n, ok := cgfs.ParseUint([]byte(setting))
		if !ok {
			return "", syscall.EINVAL
		}
		return pick(n == 0, "", setting), nil
	})
}

func writeRatesV2(c *cgroup, name, value string) error {
	const format = "rbps=%s wbps=%s riops=%s wiops=%s"
	return editDisk(c, name, value, func(old, setting string) (string, error) {
		rates := map[string]string{"rbps": "max", "wbps": "max", "riops": "max", "wiops": "max"}
		for word := range strings.FieldsSeq(old + " " + setting) {
			key, rate, _ := strings.Cut(word, "=")
			if n, _ := cgfs.ParseUint([]byte(rate)); rates[key] == "" || n < 2 && rate != "max" {
				return "", syscall.EINVAL
			}
			rates[key] = rate
		}
		line := fmt.Sprintf(format, rates["rbps"], rates["wbps"], rates["riops"], rates["wiops"])
		return pick(strings.Count(line, "max") == len(rates), "", line), nil
	})
}
