package netnsutil

import (
	"context"
	"errors"
	"slices"
	"syscall"
)

// nothingToDelete reports whether a name could not be locked only because the
// file system is read-only, as /run is for a hardened service, while there is
// neither a namespace nor a record of that name.
func (s *Store) nothingToDelete(ctx context.Context, name string, lockErr error) bool {
	if !errors.Is(lockErr, syscall.EROFS) {
		return false
	}
	session, err := s.begin(ctx)
	if err != nil {
		return false
	}
	defer session.Close()
	names, err := session.Names()
	return err == nil && !slices.Contains(names, name)
}
