package cgroupslib

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/cgfs"
)

func TestUnitOf(t *testing.T) {
	const service, user = "/system.slice/a.service", "/user.slice/user-7.slice/user@7.service"
	for _, c := range []struct {
		own  map[string]string
		want systemdUnit
	}{
		{map[string]string{"cpu": "/"}, systemdUnit{}},
		{map[string]string{"name=systemd": "/", "cpu": "/"}, systemdUnit{}},
		{
			map[string]string{"name=systemd": service, "cpu": service + "/sub", "blkio": "/", "devices": "/system.slice", "freezer": "/"},
			systemdUnit{service, cgfs.IO | cgfs.Devices},
		},
		{map[string]string{"name=systemd": service, "pids": service + "2"}, systemdUnit{service, cgfs.Pids}},
		{map[string]string{"name=systemd": user + "/app.slice/b.service", "memory": user}, systemdUnit{user, 0}},
	} {
		got := unitOf(c.own)
		must.Eq(t, c.want, got)
		must.Eq(t, c.want.undelegated != 0, unavailable(got.check()))
	}
}
