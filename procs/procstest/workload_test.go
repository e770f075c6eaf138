package procstest

import (
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// recorder is a test whose failures are only noted.
type recorder struct {
	testing.TB
	failures []string
	cleanups []func()
}

func (r *recorder) Cleanup(f func()) { r.cleanups = append(r.cleanups, f) }

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

// end runs the cleanups and returns the failures.
func (r *recorder) end() string {
	for _, f := range slices.Backward(r.cleanups) {
		f()
	}
	return strings.Join(r.failures, "\n")
}

func TestUnboundedBehaviorIsRefused(t *testing.T) {
	for _, b := range []Behavior{{Children: -1}, {Children: 65}, {Memory: -1}, {Memory: 1<<30 + 1}, {Code: -1}, {Code: 256}} {
		r := &recorder{TB: t}
		done := make(chan struct{})
		go func() {
			defer close(done)
			New(r, b)
		}()
		<-done
		must.StrContains(t, r.end(), "outside 0..")
	}
}

func TestZeroWorkload(t *testing.T) {
	for _, w := range []*Workload{nil, {}} {
		w.Finish()
		must.Nil(t, w.Argv())
		must.Nil(t, w.Running())
		_, err := w.Ready(t.Context())
		must.ErrorIs(t, err, fs.ErrInvalid)
	}
}
