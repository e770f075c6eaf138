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

func systemAt(path string) system { return nsys.SystemAt[system](path, kernel{}) }

// An executor runs plugins: it is an attachment, or a fake host.
type executor interface {
	// RunPlugin calls started once the plugin has begun, and so may need a DEL.
	RunPlugin(ctx context.Context, plugin string, stdin []byte, env []string, started func()) ([]byte, error)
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
	started    int // how many plugins it has started
}

func (r *runner) FindInPath(name string, dirs []string) (string, error) {
	return systemAt(r.attachment.Path).FindPlugin(name, dirs)
}

func (r *runner) ExecPlugin(ctx context.Context, plugin string, stdin []byte, env []string) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return nsys.SystemAt[executor](r.attachment.Path, r.attachment).RunPlugin(ctx, plugin, stdin, env, func() { r.started++ })
}
