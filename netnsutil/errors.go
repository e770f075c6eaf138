package netnsutil

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

var (
	// ErrNotNamespace means that a path exists but is no network namespace.
	ErrNotNamespace = nsys.ErrNotNamespace
	// ErrNotOwned means that a name is held by another owner or tool.
	ErrNotOwned = errors.New("not this owner's")
)

// opError names the operation and its object.
func opError(op, object string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("netnsutil: %s %.300q: %w", op, object, err)
}

// withHint says how to get permission. It is not for the errors of callbacks.
func withHint(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w (run as root, or in a user and mount namespace with a writable directory;"+
			" CAP_SYS_ADMIN and CAP_NET_ADMIN are needed)", err)
	}
	return sys.NameUnitSetting(err, sys.CapSysAdmin|sys.CapNetAdmin)
}
