package netnscni

import (
	"context"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/corral/corral/netnsutil/internal/nsys"
)

// A system is the kernel, or a fake host of package netnstest.
type system interface {
	// Identify says which namespace is at path. It returns the zero Identity if none is.
	Identify(path string) (nsys.Identity, error)
	// Inspect also says whether it has a link of some name, and refuses one that
	// must not be connected.
	Inspect(path, link string) (id nsys.Identity, hasLink bool, err error)
	FindPlugin(name string, dirs []string) (string, error)
}

// fakePlugins is what a fake host has in place of programs.
type fakePlugins interface {
	RunPlugin(name string, stdin []byte, env []string) ([]byte, error)
}

func systemAt(path string) system {
	if fake, ok := nsys.FakeAt[system](path); ok {
		return fake
	}
	return kernel{}
}

type kernel struct{}

func (kernel) FindPlugin(name string, dirs []string) (string, error) {
	return invoke.FindInPath(name, dirs)
}

// A runner runs an attachment's plugins for libcni. libcni's own would wait for ever
// for a child of a killed plugin, and print what plugins log.
type runner struct {
	version.PluginDecoder
	attachment *attachment
	started    int // how many plugins have been
}

func (r *runner) FindInPath(name string, dirs []string) (string, error) {
	return systemAt(r.attachment.Path).FindPlugin(name, dirs)
}

func (r *runner) ExecPlugin(ctx context.Context, plugin string, stdin []byte, env []string) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if fake, ok := nsys.FakeAt[fakePlugins](r.attachment.Path); ok {
		r.started++
		return fake.RunPlugin(plugin, stdin, env)
	}
	return r.run(ctx, plugin, stdin, env)
}
