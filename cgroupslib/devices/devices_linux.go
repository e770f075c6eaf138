package devices

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// filterName tells our filters from anyone else's. It outlives the process, so it
// is a stored format.
const filterName = "corral_devices"

func supported() error { return nil }

func stat(path string) (Rule, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return Rule{}, err
	}
	dev := uint64(st.Rdev) //nolint:unconvert // narrower on some architectures
	rule := Rule{Major: int(unix.Major(dev)), Minor: int(unix.Minor(dev))}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFCHR:
		rule.Kind = Char
	case unix.S_IFBLK:
		rule.Kind = Block
	default:
		return Rule{}, errs.Invalidf("not a device")
	}
	return rule, nil
}

// allowV2 attaches the new filter before it detaches the old. A device must pass
// every filter, so meanwhile tasks have just what both lists allow.
func allowV2(h *cgfs.Handle, want list) error {
	dir, ok := h.Raw.FD()
	if !ok {
		return cgfs.Unavailablef("%s has no descriptor to attach a device filter to", h.Dir())
	}
	filter, err := load(want)
	if err != nil {
		return err
	}
	defer filter.Close()
	old, err := attached(dir)
	defer func() {
		for _, p := range old {
			p.Close()
		}
	}()
	if err != nil {
		return h.Explain("list the device filters of", "", err)
	}
	err = link.RawAttachProgram(link.RawAttachProgramOptions{
		Target: dir, Program: filter, Attach: ebpf.AttachCGroupDevice, Flags: unix.BPF_F_ALLOW_MULTI,
	})
	for i := 0; err == nil && i < len(old); i++ {
		err = link.RawDetachProgram(link.RawDetachProgramOptions{Target: dir, Program: old[i], Attach: ebpf.AttachCGroupDevice})
		if errors.Is(err, unix.ENOENT) && h.Raw.Alive() {
			err = nil // a caller without the lock was faster
		}
	}
	return h.Explain("replace the device filter of", "", err)
}

func load(want list) (*ebpf.Program, error) {
	if cpu.IsBigEndian {
		return nil, cgfs.Unavailablef("the eBPF device filter needs a little-endian machine")
	}
	// In containerd's filter the last rule that matches decides, and a rule matches
	// if it has any of the access asked for: "allow r" alone would let O_RDWR
	// through. So each entry allows everything, then denies what it lacks.
	var rules []specs.LinuxDeviceCgroup
	for _, s := range want.spans() {
		rule := specs.LinuxDeviceCgroup{
			Allow: true, Type: string(s.kind), Major: new(int64(s.major)), Minor: new(int64(s.minor)), Access: everything.String(),
		}
		rules = append(rules, rule)
		if lacks := everything &^ want[s]; lacks != 0 {
			rule.Allow, rule.Access = false, lacks.String()
			rules = append(rules, rule)
		}
	}
	code, license, err := cgroup2.DeviceFilter(rules)
	if err != nil {
		return nil, fmt.Errorf("compile the device filter: %w", err)
	}
	filter, err := loadNamed(code, license)
	switch {
	case err == nil:
		return filter, nil
	case errors.Is(err, unix.EPERM):
		err = fmt.Errorf("%w (before Linux 5.11, all of a user's filters must also fit in RLIMIT_MEMLOCK)", unix.EPERM)
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EINVAL):
		err = errs.Mark(err, cgfs.ErrUnavailable)
	}
	return nil, fmt.Errorf("load the device filter: %w", err)
}

// loadNamed loads a filter under filterName. ebpf.NewProgram would do, but if its first
// call in a process finds no descriptor free, it leaves the name out from then on, and a
// filter without the name could never be replaced.
func loadNamed(code asm.Instructions, license string) (*ebpf.Program, error) {
	var text bytes.Buffer
	if err := code.Marshal(&text, binary.LittleEndian); err != nil {
		return nil, err
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	address := func(data []byte) uint64 {
		pinner.Pin(&data[0])
		return uint64(uintptr(unsafe.Pointer(&data[0])))
	}
	attr := struct { // the start of union bpf_attr, for BPF_PROG_LOAD
		progType, insnCount uint32
		insns, license      uint64
		_                   [6]uint32 // the log, the kernel's version and flags
		name                [unix.BPF_OBJ_NAME_LEN]byte
	}{
		progType: unix.BPF_PROG_TYPE_CGROUP_DEVICE, insnCount: uint32(text.Len() / asm.InstructionSize),
		insns: address(text.Bytes()), license: address([]byte(license + "\x00")),
	}
	copy(attr.name[:], filterName)
	for {
		fd, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_LOAD, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))
		if errno == 0 {
			return ebpf.NewProgramFromFD(int(fd))
		} else if errno != unix.EAGAIN { // a signal interrupted the verifier
			return nil, errno
		}
	}
}

// attached opens our filters on a cgroup. There are two if a caller died while
// it replaced one.
func attached(dir int) (ours []*ebpf.Program, err error) {
	found, err := link.QueryPrograms(link.QueryOptions{Target: dir, Attach: ebpf.AttachCGroupDevice})
	if err != nil {
		return nil, err
	}
	for _, entry := range found.Programs {
		p, err := ebpf.NewProgramFromID(entry.ID)
		if errors.Is(err, fs.ErrNotExist) {
			continue // its owner has just taken it away
		} else if err != nil {
			return ours, err
		}
		info, err := p.Info()
		if err == nil && info.Name == filterName {
			ours = append(ours, p)
			continue
		}
		p.Close()
		if err != nil {
			return ours, err
		}
	}
	return ours, nil
}
