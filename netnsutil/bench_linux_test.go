package netnsutil_test

import (
	"runtime"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netns"

	"github.com/corral/corral/netnsutil"
)

func BenchmarkDo(b *testing.B) {
	path := create(b, newKernel(b).Store("driver"), "a")
	for b.Loop() {
		must.NoError(b, netnsutil.Do(path, func() error { return nil }))
	}
}

// BenchmarkSwitchAndReuseThread is the least that a library can do if it trusts
// the callback and keeps the thread.
func BenchmarkSwitchAndReuseThread(b *testing.B) {
	path := create(b, newKernel(b).Store("driver"), "a")
	done := make(chan struct{})
	for b.Loop() {
		go func() {
			runtime.LockOSThread()
			home, _ := netns.Get()
			target, _ := netns.GetFromPath(path)
			must.NoError(b, netns.Set(target))
			must.NoError(b, netns.Set(home))
			home.Close()
			target.Close()
			runtime.UnlockOSThread()
			done <- struct{}{}
		}()
		<-done
	}
}

func BenchmarkCreateDelete(b *testing.B) {
	s := newKernel(b).Store("driver")
	for b.Loop() {
		_, err := s.Create(b.Context(), "a")
		must.NoError(b, err)
		must.NoError(b, s.Delete(b.Context(), "a"))
	}
}

// BenchmarkReconcile removes 200 leaked namespaces with a veth each.
func BenchmarkReconcile(b *testing.B) {
	for name, opt := range map[string]netnsutil.ReconcileOption{"default": nil, "one-by-one": netnsutil.WithConcurrency(1)} {
		b.Run(name, func(b *testing.B) {
			s := newKernel(b).Store("driver")
			for b.Loop() {
				b.StopTimer()
				for i := range 200 {
					plug(b, create(b, s, strconv.Itoa(i)))
				}
				b.StartTimer()
				must.Len(b, 200, reconcile(b, s, nil, opt).Removed)
			}
		})
	}
}
