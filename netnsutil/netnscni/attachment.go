package netnscni

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/corral/corral/internal/errs"
)

// An attachment is one run of ADD for one link of one namespace. It is used only with
// the namespace's lock held.
type attachment struct {
	runtime *Runtime
	dir     string
	record
	killed bool // its last plugin was killed, so any process left of that is killed without a wait
}

type state int

const (
	stale      state = iota // its namespace is gone
	incomplete              // an add or a delete was interrupted
	complete
)

func (a *attachment) state() (state, error) {
	if live, err := a.isLive(); !live || err != nil {
		return stale, err
	}
	_, err := os.Stat(a.file(resultFile))
	if errors.Is(err, fs.ErrNotExist) {
		return incomplete, nil
	}
	return complete, err
}

// isLive reports whether the namespace at the path is still the one that ADD was for.
func (a *attachment) isLive() (bool, error) {
	id, err := systemAt(a.Path).Identify(a.Path)
	return id == a.Identity, err
}

func (a *attachment) libcni() (*libcni.CNIConfig, *runner) {
	dirs := slices.Clone(a.runtime.pluginDirs)
	for _, dir := range a.PluginDirs {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	r := &runner{attachment: a}
	return libcni.NewCNIConfigWithCacheDir(dirs, a.dir, r), r
}

func (a *attachment) runtimeConf() *libcni.RuntimeConf {
	capabilities := map[string]any{}
	for name, value := range a.Capabilities {
		capabilities[name] = value
	}
	return &libcni.RuntimeConf{ContainerID: a.ContainerID, NetNS: a.Path, IfName: a.Interface, Args: a.Args, CapabilityArgs: capabilities}
}

// list returns the recorded list, with the result in file, if there is one, as each
// plugin's prevResult. libcni has a copy, but takes a failure to read it for its absence.
func (a *attachment) list(file string) (*libcni.NetworkConfigList, error) {
	list, err := libcni.NetworkConfFromBytes(a.List)
	if err != nil || a.Plugins < 1 || a.Plugins > len(list.Plugins) {
		return nil, a.damaged()
	}
	list.Plugins = list.Plugins[:a.Plugins]
	if takesResult, err := version.GreaterThanOrEqualTo(list.CNIVersion, "0.4.0"); !takesResult {
		return list, err
	}
	result, err := os.ReadFile(a.file(file))
	if err != nil {
		return list, ignoreAbsent(err)
	}
	for i, plugin := range list.Plugins {
		if list.Plugins[i], err = libcni.InjectConf(plugin, map[string]any{"prevResult": json.RawMessage(result)}); err != nil {
			return nil, fmt.Errorf("%s: %w", a.file(file), err)
		}
	}
	return list, nil
}

func (a *attachment) check(ctx context.Context) error {
	list, err := a.list(resultFile)
	if err != nil {
		return err
	}
	cni, _ := a.libcni()
	if err = cni.CheckNetworkList(ctx, list, a.runtimeConf()); errors.Is(err, libcni.ErrorCheckNotSupp) {
		return errs.Mark(err, errors.ErrUnsupported)
	}
	return err
}

func (a *attachment) delete(ctx context.Context) error {
	conf := a.runtimeConf()
	if live, err := a.isLive(); err != nil {
		return err
	} else if !live {
		conf.NetNS = "" // or the plugins would take the links of whatever is there now
	}
	// From here on the attachment is incomplete. A rename marks that even on a full disk.
	if err := ignoreAbsent(os.Rename(a.file(resultFile), a.file(deletingFile))); err != nil {
		return err
	}
	list, err := a.list(deletingFile)
	if err != nil {
		return err
	}
	cni, _ := a.libcni()
	if err := cni.DelNetworkList(ctx, list, conf); err != nil {
		return err
	}
	return a.forget()
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
