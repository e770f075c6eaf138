// Package systemd gets a delegated parent cgroup from systemd.
//
// [Claim] asks for a unit of its own, beside the caller's, and returns a parent in
// it. Tasks there and their limits outlast `systemctl daemon-reload`, `systemctl
// isolate` and any restart of the caller's service, whatever its unit file says.
// [Release] ends the unit. A driver that ships a unit with Delegate=yes can use
// [cgroupslib.Host.Claim] instead, and spare its binary D-Bus.
//
// Root asks the system manager, and anyone else their own user manager, which
// passes on only the controllers that it was given: often not cpuset or io. It
// needs cgroup v2, systemd 243, D-Bus, and the sleep program.
//
// The unit does not outlast a reboot, nor a user's last logout unless that user
// lingers (`loginctl enable-linger`). The cgroup limits of the caller's own unit
// do not apply to tasks in the new one. Restarting the unit kills them, so keep
// corral-*.service from tools that restart services after an upgrade. If the
// unit's sleeping process is killed, the unit ends with its last task, or before
// systemd 250 at once; claim it again then.
package systemd
