package systemd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/corral/corral/backoff"
)

// A manager is a connection to systemd that closes when its context ends.
type manager struct{ *sd.Conn }

// busAddress is worked out here because the D-Bus library's own search changes
// the environment and may launch a bus.
func busAddress() string {
	uid := os.Geteuid()
	if uid == 0 {
		return cmp.Or(os.Getenv("DBUS_SYSTEM_BUS_ADDRESS"), "unix:path=/run/dbus/system_bus_socket")
	}
	dir := cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), "/run/user/"+strconv.Itoa(uid))
	return cmp.Or(os.Getenv("DBUS_SESSION_BUS_ADDRESS"), "unix:path="+dbus.EscapeBusAddressValue(dir+"/bus"))
}

func connect(ctx context.Context, address string) (manager, error) {
	// Other transports lead to other machines, and ignore the context.
	if address, _, _ = strings.Cut(address, ";"); !strings.HasPrefix(address, "unix:") {
		return manager{}, fmt.Errorf("%w: the bus address %q is not a local socket", ErrNoManager, address)
	}
	conn, err := sd.NewConnection(func() (*dbus.Conn, error) {
		bus, err := dbus.Dial(address, dbus.WithContext(ctx))
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNoManager, plain(err))
		}
		if err = bus.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err == nil {
			err = bus.Hello()
		}
		if err != nil {
			bus.Close()
			return nil, fmt.Errorf("%w: log in to %s: %w", ErrRefused, address, err)
		}
		return bus, nil
	})
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("connect to %s: %w", address, ctx.Err())
	}
	return manager{conn}, err
}

// plain keeps only the text, so that a missing socket does not read as a missing
// cgroup.
func plain(err error) error { return errors.New(err.Error()) }

// busError reports whether err is a reply with one of these names.
func busError(err error, names ...string) bool {
	reply, ok := errors.AsType[dbus.Error](err)
	return ok && slices.Contains(names, strings.TrimPrefix(reply.Name, "org.freedesktop."))
}

// explain sorts the failure of a call into this package's errors.
func explain(ctx context.Context, op string, err error) error {
	if err == nil {
		return nil
	}
	_, replied := errors.AsType[dbus.Error](err)
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("%s: %w", op, ctx.Err())
	case !replied, busError(err, "DBus.Error.ServiceUnknown", "DBus.Error.NameHasNoOwner", "DBus.Error.NoReply",
		"DBus.Error.TimedOut", "DBus.Error.Spawn.ChildExited"):
		return fmt.Errorf("%w to %s: %w", ErrNoManager, op, err)
	}
	return fmt.Errorf("%w to %s: %w", ErrRefused, op, err)
}

// await polls until done says so or fails. Unlike a job's signal, the state is
// there for every caller, and also after the manager has re-executed itself.
func await(ctx context.Context, done func() (bool, error)) error {
	policy := backoff.Policy{Base: 2 * time.Millisecond, Limit: 200 * time.Millisecond}
	return policy.Retry(ctx, func(context.Context) error {
		ok, err := done()
		if err == nil && !ok {
			return errors.New("systemd is still at work")
		}
		return backoff.Permanent(err)
	})
}

func property(name string, value any) sd.Property {
	return sd.Property{Name: name, Value: dbus.MakeVariant(value)}
}

// text returns a string property of a unit. Section is "Unit" or "Service".
func (m manager) text(ctx context.Context, unit, section, name string) (string, error) {
	p, err := m.GetUnitTypePropertyContext(ctx, unit, section, name)
	if err != nil {
		return "", explain(ctx, "read "+name, err)
	}
	value, _ := p.Value.Value().(string)
	return value, nil
}
