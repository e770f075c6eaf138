package launch

import (
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
)

func TestSealedCopyCannotBeChanged(t *testing.T) {
	var p Program
	defer p.Files.Close()
	sealed, err := p.copyToMemory("/bin/sh")
	must.NoError(t, err)
	fd := p.Files.number(sealed)

	_, err = unix.Pwrite(fd, []byte{0}, 0)
	must.ErrorIs(t, err, unix.EPERM)
	must.ErrorIs(t, unix.Ftruncate(fd, 0), unix.EPERM)
	must.ErrorIs(t, unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 4096), unix.EPERM)
	_, err = unix.Mmap(fd, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must.ErrorIs(t, err, unix.EPERM)
	page, err := unix.Mmap(fd, 0, 4096, unix.PROT_READ, unix.MAP_SHARED)
	must.NoError(t, err)
	must.ErrorIs(t, unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE), unix.EACCES)
	must.NoError(t, unix.Munmap(page))
}
