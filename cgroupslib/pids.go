package cgroupslib

import "github.com/corral/corral/internal/cgfs"

func readPids(h *cgfs.Handle, l *Limits) error {
	r := reader{h: h}
	l.PidsMax = r.limit("pids.max")
	return r.err
}

func writePids(c *change, h *cgfs.Handle, l Limits) error {
	if !l.PidsMax.set {
		return nil
	}
	return c.put(h, "pids.max", l.PidsMax.String())
}
