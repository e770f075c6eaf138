package cgfs

import (
	"os"
	"sync"
	"time"
)

// scanEvery bounds how late v1 reports a kill that it sends no event for.
const scanEvery = 250 * time.Millisecond

// One timer serves all subscribers, and runs only while there are any.
var vmstat struct {
	sync.Mutex
	wakes map[*func()]struct{}
	quit  chan struct{}
}

func (kernel) OnOOMKill(wake func()) (stop func()) {
	vmstat.Lock()
	defer vmstat.Unlock()
	if len(vmstat.wakes) == 0 {
		vmstat.wakes, vmstat.quit = map[*func()]struct{}{}, make(chan struct{})
		kills, _ := machineOOMKills()
		go scanVMStat(kills, vmstat.quit)
	}
	vmstat.wakes[&wake] = struct{}{}
	return sync.OnceFunc(func() {
		vmstat.Lock()
		defer vmstat.Unlock()
		if delete(vmstat.wakes, &wake); len(vmstat.wakes) == 0 {
			close(vmstat.quit)
		}
	})
}

func scanVMStat(last uint64, quit <-chan struct{}) {
	ticker := time.NewTicker(scanEvery)
	defer ticker.Stop()
	// The machine's counter rises just before the cgroup's, so subscribers
	// are woken on two ticks in a row.
	again := false
	for {
		select {
		case <-quit:
			return
		case <-ticker.C:
		}
		kills, ok := machineOOMKills()
		moved := !ok || kills != last
		if moved || again {
			vmstat.Lock()
			for wake := range vmstat.wakes {
				(*wake)()
			}
			vmstat.Unlock()
		}
		last, again = kills, moved
	}
}

func machineOOMKills() (uint64, bool) {
	data, _ := os.ReadFile("/proc/vmstat")
	for key, value := range Pairs(data) {
		if string(key) == "oom_kill" {
			return ParseUint(value)
		}
	}
	return 0, false
}
