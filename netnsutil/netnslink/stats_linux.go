package netnslink

import (
	"context"
	"fmt"

	"github.com/corral/corral/netnsutil/internal/nsys"
)

func readCounters(ctx context.Context, path string) (map[string]Counters, error) {
	ns, err := nsys.OpenHandle(path)
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	links, err := ns.Links(ctx)
	if err != nil {
		return nil, err
	}
	all := map[string]Counters{}
	for _, link := range links {
		attrs := link.Attrs()
		switch s := attrs.Statistics; {
		case attrs.Index == nsys.LoopbackIndex:
		case s == nil:
			return nil, fmt.Errorf("the description of link number %d is too large to read", attrs.Index)
		default:
			all[attrs.Name] = Counters{
				RxBytes: s.RxBytes, RxPackets: s.RxPackets, RxErrors: s.RxErrors, RxDropped: s.RxDropped,
				TxBytes: s.TxBytes, TxPackets: s.TxPackets, TxErrors: s.TxErrors, TxDropped: s.TxDropped,
			}
		}
	}
	return all, nil
}
