package seccomp

import (
	"bytes"
	"encoding/json"
	"slices"

	docker "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/internal/capset"
	"github.com/corral/corral/procs/sandbox"
)

const maxProfileBytes = 1 << 20

func defaultProfile() ([]byte, error) {
	// Docker takes its own architecture for the kernel's. A 32-bit caller may well run on
	// a 64-bit kernel, whose programs the profile would then kill.
	profile := docker.DefaultProfile()
	profile.ArchMap = append(profile.ArchMap,
		docker.Architecture{Arch: specs.ArchX86, SubArches: []specs.Arch{specs.ArchX86_64, specs.ArchX32}},
		docker.Architecture{Arch: specs.ArchARM, SubArches: []specs.Arch{specs.ArchAARCH64}})
	for _, rule := range profile.Syscalls {
		if when := rule.Includes; when != nil && slices.Contains(when.Arches, "amd64") {
			when.Arches = append(when.Arches, "x86")
		}
	}
	return json.Marshal(profile)
}

// resolve keeps the rules of a profile in Docker's JSON that apply on this host to a
// task with caps. It also returns its [assumptions] about caps.
func resolve(text []byte, caps *sandbox.Capabilities) (*specs.LinuxSeccomp, map[string]bool, error) {
	var keep capset.Set
	var err error
	if caps != nil {
		if keep, err = capset.Parse(caps.Keep...); err != nil {
			return nil, nil, errs.Invalidf("keep: %v", err)
		}
	}
	profile, err := decode(text)
	if err != nil {
		return nil, nil, err
	}
	builtFor, err := assumptions(profile, keep)
	if err != nil {
		return nil, nil, err
	}
	task := &specs.Process{Capabilities: &specs.LinuxCapabilities{Bounding: keep.Names()}}
	spec, err := docker.LoadProfile(string(text), &specs.Spec{Process: task})
	if err != nil {
		return nil, nil, errs.Invalidf("%.200v", err)
	}
	return spec, builtFor, nil
}

// decode refuses what Docker's loader would pass over, crash on, or take for "no filter".
func decode(text []byte) (*docker.Seccomp, error) {
	if len(text) > maxProfileBytes {
		return nil, errs.Invalidf("it is longer than %d bytes", maxProfileBytes)
	}
	profile := new(docker.Seccomp)
	strict := json.NewDecoder(bytes.NewReader(text))
	strict.DisallowUnknownFields() // a misspelt "args" would widen its rule
	switch err := strict.Decode(profile); {
	case err != nil:
		return nil, errs.Invalidf("decode JSON: %.200v", err)
	case profile.DefaultAction == "":
		return nil, errs.Invalidf("it has no defaultAction")
	case slices.Contains(profile.Syscalls, nil):
		return nil, errs.Invalidf("a rule is null")
	}
	return profile, nil
}

// assumptions says, for each capability that the profile asks about, whether it is kept.
func assumptions(profile *docker.Seccomp, keep capset.Set) (map[string]bool, error) {
	var names []string
	for _, rule := range profile.Syscalls {
		for _, when := range []*docker.Filter{rule.Includes, rule.Excludes} {
			if when != nil {
				names = append(names, when.Caps...)
			}
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	kept := make(map[string]bool)
	for _, name := range names {
		one, err := capset.Parse(name)
		if err != nil {
			return nil, errs.Invalidf("%v", err)
		}
		if name != one.String() { // Docker's loader would never find it
			return nil, errs.Invalidf("capability %q must be spelt %q", name, one)
		}
		kept[name] = keep&one != 0
	}
	return kept, nil
}
