package netnscni

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/netnsutil/internal/nsys"
)

func (kernel) Identify(path string) (nsys.Identity, error) {
	ns, err := nsys.OpenHandle(path)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, nsys.ErrNotNamespace) {
		return nsys.Identity{}, nil
	} else if err != nil {
		return nsys.Identity{}, err
	}
	defer ns.Close()
	return ns.Identity()
}

func (kernel) Inspect(path, link string) (id nsys.Identity, hasLink bool, err error) {
	ns, err := nsys.OpenHandle(path)
	if err != nil {
		return id, false, err
	}
	defer ns.Close()
	if err := ns.CheckConnectable(); err != nil {
		return id, false, err
	}
	if id, err = ns.Identity(); err != nil {
		return id, false, err
	}
	conn, err := ns.Netlink()
	if err != nil {
		return id, false, err
	}
	defer conn.Close()
	if _, err = conn.LinkByName(link); nsys.IsNoLink(err) {
		return id, false, nil
	}
	return id, err == nil, err
}
