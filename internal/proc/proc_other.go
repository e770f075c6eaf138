//go:build !linux

package proc

import (
	"context"
	"errors"
	"syscall"
)

// An FD is an open pidfd, which only Linux has.
type FD struct{}

// BootID needs Linux.
func BootID() (string, error) { return "", errors.ErrUnsupported }

// ReadStat needs Linux.
func ReadStat(int) (Stat, error) { return Stat{}, errors.ErrUnsupported }

// Identify needs Linux.
func Identify(int) (ID, error) { return ID{}, errors.ErrUnsupported }

// Descendants needs Linux.
func Descendants(int) ([]Stat, error) { return nil, errors.ErrUnsupported }

// Walk needs Linux.
func Walk([]Stat) ([]Stat, error) { return nil, errors.ErrUnsupported }

// Open needs Linux.
func Open(ID) (*FD, error) { return nil, errors.ErrUnsupported }

// ID returns an identity that matches no process.
func (s Stat) ID() ID { return ID{PID: s.PID, Start: s.Start} }

// Stat needs Linux.
func (ID) Stat() (Stat, error) { return Stat{}, errors.ErrUnsupported }

// Signal needs Linux.
func (ID) Signal(syscall.Signal) error { return errors.ErrUnsupported }

// ID returns the zero ID.
func (*FD) ID() ID { return ID{} }

// Close needs Linux.
func (*FD) Close() error { return errors.ErrUnsupported }

// Signal needs Linux.
func (*FD) Signal(syscall.Signal) error { return errors.ErrUnsupported }

// Exited is always false.
func (*FD) Exited() bool { return false }

// Wait needs Linux.
func (*FD) Wait(context.Context) error { return errors.ErrUnsupported }
