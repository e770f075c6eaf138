package netnscni

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/corral/corral/internal/errs"
)

func (r *Runtime) add(ctx context.Context, path string, c Config) (Result, error) {
	if err := r.checkCall(ctx); err != nil {
		return Result{}, err
	}
	path, err := canonical(path)
	if err != nil {
		return Result{}, err
	}
	req, list, err := c.request()
	if err != nil {
		return Result{}, err
	}
	if err := checkStorable(path, r.pluginDirs, req); err != nil {
		return Result{}, err
	}
	// Once before the lock too, so that a bad path makes no directory.
	if _, _, err := systemAt(path).Inspect(path, req.Interface); err != nil {
		return Result{}, err
	}
	if err := r.findPlugins(systemAt(path), list); err != nil {
		return Result{}, err
	}
	dir, unlock, err := r.lock(ctx, keyOf(path), createIfAbsent)
	if err != nil {
		return Result{}, err
	}
	defer unlock()
	a := &attachment{runtime: r, dir: filepath.Join(dir, req.Interface)}
	if result, err := a.resume(ctx, req); err != nil {
		return Result{}, err
	} else if result != nil {
		return parseResult(result)
	}
	id, hasLink, err := systemAt(path).Inspect(path, req.Interface)
	if err != nil {
		return Result{}, err
	}
	if hasLink { // ADD would fail, and its rollback would delete that link
		return Result{}, errs.Mark(fmt.Errorf("the namespace already has a link named %s", req.Interface), fs.ErrExist)
	}
	a.record = record{
		Version: recordVersion, Path: path, Identity: id, ContainerID: containerID(path),
		PluginDirs: r.pluginDirs, Plugins: len(list.Plugins), request: req,
	}
	return a.add(ctx, list)
}

func (r *Runtime) findPlugins(system system, list *libcni.NetworkConfigList) error {
	for _, plugin := range list.Plugins {
		for _, name := range []string{plugin.Network.Type, plugin.Network.IPAM.Type} {
			if name == "" {
				continue
			}
			if _, err := system.FindPlugin(name, r.pluginDirs); err != nil {
				return errs.Mark(fmt.Errorf("no plugin %.100q in %s", name, strings.Join(r.pluginDirs, ", ")), fs.ErrNotExist)
			}
		}
	}
	return nil
}

var notInID = regexp.MustCompile(`^[^a-zA-Z0-9]+|[^a-zA-Z0-9_.-]`)

// containerID is new for each ADD, so that no DEL can release another's lease. It
// begins with the namespace's name, for whoever reads the plugins' files and rules.
func containerID(path string) string {
	name := notInID.ReplaceAllString(filepath.Base(path), "")
	return strings.TrimPrefix(fmt.Sprintf("%.40s-%.16s", name, strings.ToLower(rand.Text())), "-")
}

// resume returns the result of an earlier Add of req, if that still holds. Otherwise it
// releases what an earlier one left, and returns nil.
func (a *attachment) resume(ctx context.Context, req request) ([]byte, error) {
	if found, err := a.load(); !found || err != nil {
		return nil, err
	}
	state, err := a.state()
	if err != nil {
		return nil, err
	}
	if state != complete {
		if err := a.delete(ctx); err != nil {
			return nil, fmt.Errorf("release the earlier attachment: %w", err)
		}
		return nil, nil
	}
	was, _ := json.Marshal(a.request) // both hold only valid JSON
	now, _ := json.Marshal(req)
	if !bytes.Equal(was, now) {
		return nil, errs.Mark(fmt.Errorf("%s is attached with a different configuration", a.Interface), fs.ErrExist)
	}
	return os.ReadFile(a.file(resultFile))
}

func (a *attachment) add(ctx context.Context, list *libcni.NetworkConfigList) (Result, error) {
	if err := a.create(); err != nil {
		return Result{}, errs.Join(err, a.forget())
	}
	cni, runner := a.libcni()
	versioned, err := cni.AddNetworkList(ctx, list, a.runtimeConf())
	var data []byte
	var result Result
	if err == nil {
		data, err = json.Marshal(versioned)
	}
	if err == nil {
		result, err = parseResult(data)
	}
	if err == nil {
		err = writeFile(a.file(resultFile), data)
	}
	if err != nil {
		return Result{}, errs.Join(err, a.rollBack(context.WithoutCancel(ctx), list, runner.started, err))
	}
	return result, nil
}

// rollBack runs DEL for the plugins that were started. Unlike a delete it goes on past
// one that fails, which is likely the one whose ADD just did.
func (a *attachment) rollBack(ctx context.Context, list *libcni.NetworkConfigList, started int, cause error) error {
	cni, _ := a.libcni()
	failures := []error{ignoreAbsent(os.Remove(a.file(resultFile)))}
	a.Plugins = 0
	for i := started - 1; i >= 0; i-- {
		one := *list
		one.Plugins = list.Plugins[i : i+1]
		ctx, cancel := context.WithTimeout(ctx, a.runtime.rollbackTimeout)
		err := cni.DelNetworkList(ctx, &one, a.runtimeConf())
		cancel()
		if err != nil && (i < started-1 || !sameRefusal(err, cause)) {
			a.Plugins = max(a.Plugins, i+1)
			failures = append(failures, err)
		}
	}
	if a.Plugins == 0 {
		return a.forget()
	}
	if a.Plugins < len(list.Plugins) {
		failures = append(failures, a.save())
	}
	// errors.Is should find only why Add failed, so the rollback's errors are quoted, not wrapped.
	return errors.New("the rollback is left to Delete or Reconcile: " + errs.Join(failures...).Error())
}

// sameRefusal reports whether a plugin answered DEL with the very error that it gave
// for ADD. It then rejects its configuration: it has made nothing, and a record that
// waited for its DEL to succeed would stay for ever.
func sameRefusal(del, add error) bool {
	a, _ := errors.AsType[*types.Error](add)
	d, _ := errors.AsType[*types.Error](del)
	return a != nil && d != nil && *a == *d && a.Code != types.ErrTryAgainLater
}
