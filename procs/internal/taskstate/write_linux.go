package taskstate

import (
	"bytes"
	"encoding/json"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
)

// exitRoom is more than the longest exit record takes.
const exitRoom = 1024

// ReserveExit takes the inode and the blocks that WriteExit will need, so that it works
// on a disk that has filled up since.
func (d *Dir) ReserveExit() error {
	return d.fail("reserve room for", ExitFile, d.writeTemp(ExitFile, bytes.Repeat([]byte{' '}, exitRoom), false))
}

// WriteTask records the task. It is not on the disk until SyncTask or WriteExit, which
// can wait until the task runs.
func (d *Dir) WriteTask(t *Task) error {
	data, err := json.Marshal(t)
	if err == nil {
		err = d.writeTemp(TaskFile, append(data, '\n'), false)
	}
	if err == nil {
		err = d.publish(TaskFile)
	}
	return d.fail("write", TaskFile, err)
}

// SyncTask makes the task's record outlast a loss of power.
func (d *Dir) SyncTask() error {
	f, err := d.open(TaskFile, unix.O_RDONLY)
	if err == nil {
		err = errs.Join(f.Sync(), f.Close(), unix.Fsync(d.fd))
	}
	return d.fail("sync", TaskFile, err)
}

// WriteExit records the task's end, atomically and on the disk. With syncTask it does the
// work of SyncTask too, for less than the two would cost.
func (d *Dir) WriteExit(e Exit, syncTask bool) error {
	return d.fail("write", ExitFile, d.writeExit(e, syncTask))
}

func (d *Dir) writeExit(e Exit, syncTask bool) error {
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	syncTaskFile := func() error { return nil }
	if syncTask {
		task, err := d.open(TaskFile, unix.O_RDONLY)
		if err == nil {
			defer task.Close()
			// This is only a hint. It lets one commit of the journal cover both files.
			_ = unix.SyncFileRange(int(task.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
			syncTaskFile = task.Sync
		} else if !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	if err := errs.Join(d.writeTemp(ExitFile, append(data, '\n'), true), syncTaskFile()); err != nil {
		return err
	}
	if err := d.publish(ExitFile); err != nil {
		return err
	}
	return unix.Fsync(d.fd)
}

// writeTemp overwrites the temporary file of name. To truncate it first would give up
// its blocks.
func (d *Dir) writeTemp(name string, data []byte, sync bool) error {
	f, err := d.open(name+tempSuffix, unix.O_WRONLY|unix.O_CREAT)
	if err != nil {
		return err
	}
	if _, err = f.Write(data); err == nil {
		err = f.Truncate(int64(len(data)))
	}
	if err == nil && sync {
		err = f.Sync()
	}
	return errs.Join(err, f.Close())
}

func (d *Dir) publish(name string) error { return unix.Renameat(d.fd, name+tempSuffix, d.fd, name) }
