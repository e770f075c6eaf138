package main

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/corral/corral/procs/sandbox"
	"github.com/corral/corral/procs/sandbox/seccomp"
)

// sandboxFlags adds the flags that confine the command. Call the result after parsing.
func sandboxFlags(f *flag.FlagSet) (policy func() *sandbox.Policy) {
	var p sandbox.Policy
	var iso sandbox.Isolation
	f.BoolVar(&iso.PID, "isolate", false, "hide the host's processes and IPC objects; -hostname, -root, -read-only and -mount imply it")
	f.StringVar(&iso.Hostname, "hostname", "", "host `name` for the command")
	f.Func("root", "`directory` that becomes /; missing mount points are made in it", func(dir string) (err error) {
		iso.Root, err = absolute(dir)
		return err
	})
	f.BoolVar(&iso.ReadOnlyRoot, "read-only", false, "make all but -mount read-only")
	f.Func("mount", "a `mount`: SOURCE[:TARGET][:ro], tmpfs:TARGET or dev:TARGET; may be repeated", func(text string) error {
		m, err := parseMount(text)
		iso.Mounts = append(iso.Mounts, m)
		return err
	})
	f.Func("seccomp", "filter system calls by a `profile`: default, or a file in Docker's JSON", func(name string) (err error) {
		if name == "default" {
			p.Seccomp, err = seccomp.Default(nil)
			return err
		}
		profile, err := os.ReadFile(name)
		if err == nil {
			p.Seccomp, err = seccomp.Parse(profile, nil)
		}
		return err
	})
	return func() *sandbox.Policy {
		if !reflect.ValueOf(iso).IsZero() {
			iso.PID, iso.IPC, iso.UTS, p.Isolation = true, true, true, &iso
			if os.Geteuid() != 0 {
				iso.UserNS = new(sandbox.UserNS)
			}
		}
		return &p
	}
}

func parseMount(text string) (m sandbox.Mount, err error) {
	text, m.ReadOnly = strings.CutSuffix(strings.TrimSuffix(text, ":rw"), ":ro")
	source, target, hasTarget := strings.Cut(text, ":")
	if m.Type, m.Target = sandbox.MountType(source), target; hasTarget && (m.Type == sandbox.Tmpfs || m.Type == sandbox.Dev) {
		return m, nil
	}
	m.Type = ""
	if m.Source, err = absolute(source); !hasTarget {
		m.Target = m.Source
	}
	return m, err
}

// absolute refuses an empty path, which is more likely an unset variable than ".".
func absolute(path string) (string, error) {
	if path == "" {
		return "", errors.New("want a path")
	}
	return filepath.Abs(path)
}
