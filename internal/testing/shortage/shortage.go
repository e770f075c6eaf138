// Package shortage runs an operation while the host is short of something: with
// none of it free, then with 1, 2 and so on, until the operation succeeds.
//
//	shortage.Descriptors(t, func(t *testing.T, under shortage.Under) {
//		g := makeSomething(t)
//		if err := under(g.Remove); err != nil {
//			// The shortage is over. Check what the failure left, and try again.
//			must.NoError(t, g.Remove(testenv.Context(t)))
//		}
//	})
//
// Each sweep is a subtest. [Descriptors] affects the whole process, so it is not for
// parallel tests. The others need root, and run the test again in a process of its
// own, so what the test does outside its subtests happens twice.
package shortage

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral/internal/testing/testenv"
)

// Under imposes the shortage, calls op, lifts the shortage and returns op's error.
// The context ends soon, so that an operation that waits for relief gives up.
type Under func(op func(context.Context) error) error

// A Round prepares an operation, runs it through under, and checks the outcome.
type Round func(t *testing.T, under Under)

// mostFree ends a sweep whose operation fails for some other reason.
const mostFree = 100

// sweep runs rounds until one's operations all succeed, and returns how much that
// round had free. It returns -1 if a round failed the test or ran no operation.
func sweep(t *testing.T, impose func(t testing.TB, free int) (lift func()), round Round) int {
	t.Helper()
	var failure error
	for free := range mostFree {
		ran := false
		failure = nil
		passed := t.Run(fmt.Sprint(free, "-free"), func(t *testing.T) {
			round(t, func(op func(context.Context) error) error {
				err := run(func() func() { return impose(t, free) }, op)
				if ran = true; err != nil {
					failure = err
					t.Log(err)
				}
				return err
			})
		})
		if !passed || !ran {
			return -1
		} else if failure == nil {
			return free
		}
	}
	t.Fatalf("the operation still fails with %d free: %v", mostFree-1, failure)
	return -1
}

func run(impose func() (lift func()), op func(context.Context) error) error {
	defer impose()()
	timeout := 250 * time.Millisecond
	if testenv.InGuest() {
		timeout = time.Second
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return op(ctx)
}

// Descriptors sweeps the number of free file descriptors, and returns how many the
// operation needs, or -1 if the sweep failed or was skipped.
func Descriptors(t *testing.T, round Round) int {
	t.Helper()
	needed := -1
	t.Run("descriptors", func(t *testing.T) { needed = sweep(t, LimitDescriptors, round) })
	return needed
}

// FullDisk sweeps the free blocks, and then the free inodes, of a disk. Each round
// gets an empty directory on it.
func FullDisk(t *testing.T, round func(t *testing.T, dir string, under Under)) {
	t.Helper()
	OnDisk(t, "full-disk", func(t *testing.T, d *Disk) {
		inDir := func(t *testing.T, under Under) { round(t, d.Dir(t), under) }
		t.Run("blocks", func(t *testing.T) { sweep(t, d.LimitBlocks, inDir) })
		t.Run("inodes", func(t *testing.T) { sweep(t, d.LimitInodes, inDir) })
	})
}

// ReadOnlyDisk runs one round, with an empty directory on a disk that turns read-only.
func ReadOnlyDisk(t *testing.T, round func(t *testing.T, dir string, under Under)) {
	t.Helper()
	OnDisk(t, "read-only-disk", func(t *testing.T, d *Disk) {
		round(t, d.Dir(t), func(op func(context.Context) error) error {
			return run(func() func() { return d.ReadOnly(t) }, op)
		})
	})
}
