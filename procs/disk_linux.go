package procs

import (
	"context"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/sys"
)

// getFromDisk is [sys.GetFromDisk] for a call that uses one path.
func getFromDisk[T any](ctx context.Context, path string, get func() (T, error), discard func(T)) (T, error) {
	return sys.GetFromDisk(ctx, func() string { return cgfs.Short(path) }, get, discard)
}

// doOnDisk is getFromDisk for a call with no result.
func doOnDisk(ctx context.Context, path string, do func() error) error {
	_, err := getFromDisk(ctx, path, func() (struct{}, error) { return struct{}{}, do() }, nil)
	return err
}
