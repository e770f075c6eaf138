package netnsutil_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/netnsutil"
)

// tearDowns notes the calls of a Store's hook.
type tearDowns struct {
	calls []string
	err   error
}

func (d *tearDowns) option(label string) netnsutil.Option {
	return netnsutil.WithStoreTearDown(func(_ context.Context, path string) error {
		_, err := os.Stat(path)
		d.calls = append(d.calls, fmt.Sprint(label, filepath.Base(path), " ", err == nil))
		return d.err
	})
}

func (d *tearDowns) were(t *testing.T, calls ...string) {
	t.Helper()
	must.Eq(t, calls, d.calls)
	d.calls = nil
}

func TestStoreTearDownRunsWheneverANameGoes(t *testing.T) {
	onBoth(t, func(t *testing.T, m machine, _ *netnsutil.Store) {
		var d tearDowns
		s := m.Store("driver", d.option(""), netnsutil.WithStoreTearDown(nil))
		create(t, s, "deleted", "leaked", "lost", "replaced")
		m.Remove("lost")
		m.Remove("replaced")
		m.Add("replaced")
		reconcile(t, s, nil, netnsutil.DryRun())
		must.ErrorIs(t, s.Delete(t.Context(), "replaced"), netnsutil.ErrNotOwned)
		d.were(t)

		must.NoError(t, s.Delete(t.Context(), "deleted"))
		must.NoError(t, s.Delete(t.Context(), "before-reboot"))
		d.were(t, "deleted true", "before-reboot false")
		reconcile(t, s, nil, netnsutil.WithConcurrency(1))
		d.were(t, "leaked true", "lost false")

		s = m.Store("driver", d.option("first:"), d.option("second:"))
		must.NoError(t, s.Delete(t.Context(), "a"))
		d.were(t, "second:a false", "first:a false")
	})
}

func TestFailedStoreTearDownKeepsTheName(t *testing.T) {
	onBoth(t, func(t *testing.T, m machine, _ *netnsutil.Store) {
		d := tearDowns{err: errors.New("not now")}
		s := m.Store("driver", d.option(""))
		create(t, s, "a")
		must.ErrorIs(t, s.Delete(t.Context(), "a"), d.err)
		_, err := s.Reconcile(t.Context(), want())
		must.ErrorIs(t, err, d.err)
		must.Eq(t, list("a"), m.Names())
		must.Eq(t, report{Missing: list("a")}, reconcile(t, s, list("a")))

		d.err = nil
		_, created, err := s.Ensure(t.Context(), "a")
		must.NoError(t, err)
		must.True(t, created)
		d.were(t, "a true", "a true", "a true")
	})
}
