package netnslink

import (
	"context"

	"github.com/corral/corral/netnsutil/internal/nsys"
)

// A system is the kernel, or a fake host of package netnstest.
type system interface {
	Veth(ctx context.Context, path string, c VethConfig, pair Pair) error
	Stats(ctx context.Context, path string) (map[string]Counters, error)
}

func systemAt(path string) system { return nsys.SystemAt[system](path, kernel{}) }

type kernel struct{}

func (kernel) Veth(ctx context.Context, path string, c VethConfig, pair Pair) error {
	return connect(ctx, path, c, pair)
}

func (kernel) Stats(ctx context.Context, path string) (map[string]Counters, error) {
	return readCounters(ctx, path)
}
