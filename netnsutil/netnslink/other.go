//go:build !linux

package netnslink

import (
	"context"

	"github.com/corral/corral/netnsutil/internal/nsys"
)

func connect(context.Context, string, VethConfig, Pair) error { return nsys.ErrNeedsLinux }

func readCounters(context.Context, string) (map[string]Counters, error) {
	return nil, nsys.ErrNeedsLinux
}
