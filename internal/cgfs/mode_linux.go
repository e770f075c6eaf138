package cgfs

import "golang.org/x/sys/unix"

func (d *kernelDir) makeReadable() error {
	const readable = 0o755
	if d.mode&readable == readable {
		return nil
	}
	return unix.Fchmod(d.dirfd, d.mode&0o7777|readable)
}
