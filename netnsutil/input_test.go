package netnsutil_test

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnsdial"
	"github.com/corral/corral/netnsutil/netnstest"
)

// everyOperation returns the errors of a Store's methods, those about name first.
func everyOperation(ctx context.Context, s *netnsutil.Store, name string) []error {
	_, create := s.Create(ctx, name)
	_, _, ensure := s.Ensure(ctx, name)
	remove := s.Delete(ctx, name)
	_, pass := s.Reconcile(ctx, want(name))
	_, list := s.List(ctx)
	return []error{create, ensure, remove, pass, list}
}

func TestBadNames(t *testing.T) {
	onBoth(t, func(t *testing.T, m machine, s *netnsutil.Store) {
		for _, name := range list("", "/", ".", "..", "a/b", "../a", "a\x00b", strings.Repeat("n", 256)) {
			for _, err := range everyOperation(t.Context(), s, name)[:4] {
				must.ErrorIs(t, err, fs.ErrInvalid)
			}
		}
		must.SliceEmpty(t, m.Names())
		odd := list(" \n-", "...", strings.Repeat("n", 255))
		create(t, s, odd...)
		must.Eq(t, odd, reconcile(t, s, nil).Removed)
	})
}

func TestHugeInputGivesAShortError(t *testing.T) {
	huge := strings.Repeat("n", 1<<20)
	s := netnstest.New(t).Store("driver")
	failure := func(_ any, err error) error { return err }
	for _, err := range append(everyOperation(t.Context(), s, huge)[:4],
		failure(s.Path(huge)), failure(netnsutil.Open(huge)), failure(netnsutil.Procs(huge)),
		netnsutil.Do(huge, func() error { return nil }),
		failure(netnsutil.NewStore(huge)),
		failure(netnsutil.NewStore("driver", netnsutil.WithDir(huge))),
		failure(netnsutil.NewStore("driver", netnsutil.WithRecordDir(huge))),
		failure(netnsdial.Dial(t.Context(), "/proc/self/ns/net", "tcp", huge)),
	) {
		must.Error(t, err)
		must.Less(t, 1000, len(err.Error()))
	}
}

func TestBadArguments(t *testing.T) {
	for _, owner := range list("", "\xff", strings.Repeat("o", 256)) {
		_, err := netnsutil.NewStore(owner)
		must.ErrorIs(t, err, fs.ErrInvalid)
	}
	for _, opt := range []netnsutil.Option{
		netnsutil.WithDir(""), netnsutil.WithDir("/"), netnsutil.WithDir("a\x00"),
		netnsutil.WithRecordDir("/run/netns"), netnsutil.WithRecordDir("/run/netns/records"),
	} {
		_, err := netnsutil.NewStore("driver", nil, opt)
		must.ErrorIs(t, err, fs.ErrInvalid)
	}
	ctx := t.Context()
	for _, s := range []*netnsutil.Store{nil, {}} {
		_, err := s.Path("a")
		for _, err := range append(everyOperation(ctx, s, "a"), err) {
			must.ErrorIs(t, err, fs.ErrInvalid)
		}
	}
	s := netnstest.New(t).Store("driver")
	for _, opt := range []netnsutil.ReconcileOption{netnsutil.WithGrace(-1), netnsutil.WithConcurrency(0), netnsutil.WithConcurrency(1025)} {
		_, err := s.Reconcile(ctx, want(), nil, opt)
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.ErrorIs(t, s.ReconcileEvery(ctx, time.Second, want(), nil, opt), fs.ErrInvalid)
	}
	must.ErrorIs(t, s.ReconcileEvery(ctx, time.Second, nil, nil), fs.ErrInvalid)
	must.ErrorIs(t, s.ReconcileEvery(ctx, 0, want(), nil), fs.ErrInvalid)
	must.ErrorIs(t, netnsutil.Do("/proc/self/ns/net", nil), fs.ErrInvalid)

	var none context.Context
	for _, err := range everyOperation(none, s, "a") {
		must.ErrorIs(t, err, fs.ErrInvalid)
	}
	ended, cancel := context.WithCancel(ctx)
	cancel()
	for _, err := range everyOperation(ended, s, "a") {
		must.ErrorIs(t, err, context.Canceled)
	}
}

func TestLoopBacksOffAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := netnstest.New(t)
		s := host.Store("driver")
		create(t, s, "leaked")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		const interval = 5 * time.Second
		fails := []bool{true, true, true, true, true, false, true, false}
		var times []time.Time
		err := s.ReconcileEvery(ctx, interval, func(context.Context) ([]string, error) {
			if fails[len(times)] {
				return nil, errors.New("not now")
			}
			return nil, nil
		}, func(_ report, err error) {
			must.Eq(t, fails[len(times)], err != nil)
			if times = append(times, time.Now()); len(times) == len(fails) {
				cancel()
			}
		}, netnsutil.WithGrace(time.Second))
		must.ErrorIs(t, err, context.Canceled)
		for i, seconds := range []float64{1, 2, 4, 5, 5, 5, 1} {
			must.Between(t, 0.8*seconds, times[i+1].Sub(times[i]).Seconds(), seconds)
		}
		must.Eq(t, interval, times[6].Sub(times[5]))
		must.SliceEmpty(t, host.Names())
	})
}
