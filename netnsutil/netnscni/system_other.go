//go:build !linux

package netnscni

import (
	"context"

	"github.com/corral/corral/netnsutil/internal/nsys"
)

func (kernel) Identify(string) (nsys.Identity, error) { return nsys.Identity{}, nsys.ErrNeedsLinux }

func (kernel) Inspect(_, _ string) (nsys.Identity, bool, error) {
	return nsys.Identity{}, false, nsys.ErrNeedsLinux
}

func (*Runtime) lock(context.Context, string, lockMode) (string, func(), error) {
	return "", nil, nsys.ErrNeedsLinux
}

func (*attachment) RunPlugin(context.Context, string, []byte, []string, func()) ([]byte, error) {
	return nil, nsys.ErrNeedsLinux
}
