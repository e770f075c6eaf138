package cgfake

import (
	"fmt"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

const pressureFormat = "some avg10=0.00 avg60=0.00 avg300=0.00 total=%d\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=%d"

// OnPressure takes any window up to 10 s, as recent kernels do from root.
func (d *dir) OnPressure(file, trigger string, notify func([]byte, error)) (stop func(), err error) {
	c := d.c
	defer c.k.lock()()
	if c.control(file) == nil {
		return nil, syscall.ENOENT
	}
	if err := c.k.refusal(OpWrite, file); err != nil {
		return nil, err
	}
	var kind string
	var stall, window uint64
	if _, err := fmt.Sscan(trigger, &kind, &stall, &window); err != nil || stall == 0 || stall > window || window > 10e6 {
		return nil, syscall.EINVAL
	}
	w := &watch{c: c, file: file + " " + kind, event: true, threshold: stall, wake: func() {
		if c.removed {
			notify(nil, syscall.ENODEV)
		} else {
			notify([]byte(c.get(file)), nil)
		}
	}}
	c.watches[w] = struct{}{}
	return w.Close, nil
}

// Stall adds to the totals in a pressure file of g and of its ancestors, and fires
// the triggers for which that much is enough.
func (k *Kernel) Stall(g *cgfs.Group, file string, some, full time.Duration) error {
	n, err := g.Primary()
	if err != nil {
		return err
	}
	defer k.lock()()
	c, err := k.resolve(n)
	if err != nil {
		return err
	}
	if c.control(file) == nil {
		return errs.Invalidf("the group has no %.40q", file)
	}
	if full < 0 || full > some {
		return errs.Invalidf("some is %v and full %v: want 0 <= full <= some", some, full)
	}
	someMicros, fullMicros := uint64(some.Microseconds()), uint64(full.Microseconds())
	for each := range c.lineage {
		var someTotal, fullTotal uint64
		if _, err := fmt.Sscanf(each.get(file), pressureFormat, &someTotal, &fullTotal); err != nil {
			return err
		}
		each.values[file] = fmt.Sprintf(pressureFormat, someTotal+someMicros, fullTotal+fullMicros)
		for w := range each.watches {
			if w.file == file+" some" && someMicros >= w.threshold || w.file == file+" full" && fullMicros >= w.threshold {
				w.fire()
			}
		}
	}
	return nil
}
