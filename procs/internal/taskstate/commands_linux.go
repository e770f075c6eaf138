package taskstate

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/proc"
)

// A command that runs beside a task has an empty file in the task's state directory. Its
// name has the PID and start of the main process, then the command's PID, start and inode.
const (
	commandPrefix = "command."
	commandFormat = commandPrefix + "%d.%d.%d.%d.%d"
)

func commandFile(main, command proc.ID) string {
	return fmt.Sprintf(commandFormat, main.PID, main.Start, command.PID, command.Start, command.Inode)
}

// parseCommandFile undoes commandFile, but for the boot.
func parseCommandFile(name string) (main, command proc.ID, ok bool) {
	if !strings.HasPrefix(name, commandPrefix) {
		return main, command, false
	}
	_, err := fmt.Sscanf(name, commandFormat, &main.PID, &main.Start, &command.PID, &command.Start, &command.Inode)
	return main, command, err == nil && command.PID > 1 && name == commandFile(main, command)
}

// AddCommand lists a command of the task whose main process is main.
func (d *Dir) AddCommand(main, command proc.ID) error {
	name := commandFile(main, command)
	f, err := d.open(name, unix.O_WRONLY|unix.O_CREAT)
	if err == nil {
		err = f.Close()
	}
	return d.fail("create", name, err)
}

// RemoveCommand undoes AddCommand. It needs no descriptor.
func RemoveCommand(path string, main, command proc.ID) error {
	return unix.Unlink(filepath.Join(path, commandFile(main, command)))
}

// Commands returns the listed commands of the task whose main process is main.
func Commands(path string, main proc.ID) ([]proc.ID, error) {
	d, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	names, err := d.commandFiles()
	var list []proc.ID
	for _, name := range names {
		if of, command, _ := parseCommandFile(name); of.PID == main.PID && of.Start == main.Start {
			command.Boot = main.Boot
			list = append(list, command)
		}
	}
	return list, err
}

// commandFiles reads through the directory's own descriptor, so that a rollback needs no other.
func (d *Dir) commandFiles() (names []string, err error) {
	_, err = unix.Seek(d.fd, 0, io.SeekStart)
	for buf, n := make([]byte, 4096), 1; err == nil && n > 0; {
		if n, err = unix.ReadDirent(d.fd, buf); err == nil {
			_, _, names = unix.ParseDirent(buf[:n], -1, names)
		}
	}
	if errors.Is(err, unix.ENOENT) {
		return nil, nil // it has been removed
	}
	return slices.DeleteFunc(names, func(name string) bool {
		_, _, ok := parseCommandFile(name)
		return !ok
	}), d.fail("list", "", err)
}
