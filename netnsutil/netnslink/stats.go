package netnslink

import (
	"context"
	"fmt"

	"github.com/corral/corral/internal/errs"
)

// Counters count from when a link was made. Rx is what the namespace received, and
// Tx what it sent.
type Counters struct {
	RxBytes   uint64 `json:"rx_bytes"`
	RxPackets uint64 `json:"rx_packets"`
	RxErrors  uint64 `json:"rx_errors"`
	RxDropped uint64 `json:"rx_dropped"`
	TxBytes   uint64 `json:"tx_bytes"`
	TxPackets uint64 `json:"tx_packets"`
	TxErrors  uint64 `json:"tx_errors"`
	TxDropped uint64 `json:"tx_dropped"`
}

// Traffic is what has passed a namespace's links, other than loopback.
type Traffic struct {
	// Total is the sum of Links. A packet that passes two of them counts twice.
	Total Counters `json:"total"`
	// Links has each link's counters, by its name.
	Links map[string]Counters `json:"links"`
}

// Stats reads the counters of the network namespace at path, whatever made its links.
func Stats(ctx context.Context, path string) (Traffic, error) {
	links, err := stats(ctx, path)
	if err != nil {
		return Traffic{}, fmt.Errorf("netnslink: read the counters of %.300q: %w", path, err)
	}
	var sum Counters
	for _, c := range links {
		sum = Counters{
			sum.RxBytes + c.RxBytes, sum.RxPackets + c.RxPackets, sum.RxErrors + c.RxErrors, sum.RxDropped + c.RxDropped,
			sum.TxBytes + c.TxBytes, sum.TxPackets + c.TxPackets, sum.TxErrors + c.TxErrors, sum.TxDropped + c.TxDropped,
		}
	}
	return Traffic{Total: sum, Links: links}, nil
}

func stats(ctx context.Context, path string) (map[string]Counters, error) {
	if err := errs.CheckContext(ctx); err != nil {
		return nil, err
	}
	return systemAt(path).Stats(ctx, path)
}
