package netnsutil_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

// A dying session freezes before its nth step that changes something, and says
// so, to be killed right there.
type dying struct {
	nsys.Session
	dir   string
	steps *int
}

func (d dying) step() {
	if *d.steps--; *d.steps == 0 {
		fmt.Println("frozen")
		_, _ = os.Stdin.Read(make([]byte, 1))
		os.Exit(1)
	}
}

func (d dying) Lock(name string, create bool) (nsys.RecordFile, error) {
	slot, err := d.Session.Lock(name, create)
	return dyingSlot{slot, d}, err
}

func (d dying) Bind(name string, ns nsys.Namespace) error {
	d.step()
	if *d.steps == 1 { // between making the file and mounting on it
		check(os.WriteFile(d.dir+"/"+name, nil, 0))
	}
	d.step()
	defer d.step()
	return d.Session.Bind(name, ns)
}

func (d dying) Unbind(name string, ns nsys.Namespace) error {
	d.step()
	return d.Session.Unbind(name, ns)
}

type dyingSlot struct {
	nsys.RecordFile
	dying dying
}

func (s dyingSlot) Write(data []byte) error {
	s.dying.step()
	if data == nil {
		defer s.dying.step()
	}
	return s.RecordFile.Write(data)
}

const crashPoints = 8

func init() {
	ctx := context.Background()
	testenv.Program("crash", func() {
		steps, err := strconv.Atoi(os.Args[2])
		check(err)
		s, err := netnsutil.NewStore("driver", netnsutil.WithDir(os.Args[1]), func(c *nsys.Config) {
			c.Begin = func(dir, records string) (nsys.Session, error) {
				sys, err := nsys.Begin(dir, records)
				return dying{sys, dir, &steps}, err
			}
		})
		check(err)
		_, err = s.Create(ctx, "a")
		check(errors.Join(err, s.Delete(ctx, "a")))
	})
	testenv.Program("churn", func() {
		s, err := netnsutil.NewStore("driver", netnsutil.WithDir(os.Args[1]))
		check(err)
		var wg sync.WaitGroup
		var once sync.Once
		for i := range 4 {
			wg.Go(func() {
				for range 2000 { // it is killed long before
					_, err := s.Create(ctx, strconv.Itoa(i))
					check(errors.Join(err, s.Delete(ctx, strconv.Itoa(i))))
					once.Do(func() { fmt.Println("busy") })
				}
			})
		}
		wg.Wait()
	})
	testenv.Program("creator", func() {
		s, err := netnsutil.NewStore("driver", netnsutil.WithDir(os.Args[1]))
		check(err)
		var wg sync.WaitGroup
		for _, name := range os.Args[2:] {
			wg.Go(func() {
				_, created, err := s.Ensure(ctx, name)
				check(err)
				if created {
					fmt.Print(".")
				}
			})
		}
		wg.Wait()
	})
}

func TestKilledAtEachStep(t *testing.T) {
	t.Parallel()
	for step := 1; step <= crashPoints; step++ {
		t.Run(strconv.Itoa(step), func(t *testing.T) {
			t.Parallel()
			k := newKernel(t)
			s := k.Store("driver")
			cmd := startProgram(t, "frozen", "crash", k.dir, strconv.Itoa(step))
			// While its maker lives, a half-made name is not debris.
			names := k.Names()
			must.SliceEmpty(t, reconcile(t, s, nil).Removed)
			must.Eq(t, names, k.Names())
			stop(cmd)
			reconcile(t, s, nil)
			k.mustBeEmpty()
		})
	}
}

func TestKilledAtRandom(t *testing.T) {
	t.Parallel()
	k := newKernel(t)
	random := rand.New(rand.NewPCG(1, 2))
	for range testenv.Rounds(2, 200) {
		cmd := startProgram(t, "busy", "churn", k.dir)
		time.Sleep(time.Duration(random.IntN(5000)) * time.Microsecond) // the moment of death
		stop(cmd)
		reconcile(t, k.Store("driver"), nil)
		k.mustBeEmpty()
	}
}

// Several processes race to make the same names while passes run.
func TestManyNamespacesWithConcurrentCreators(t *testing.T) {
	k, ctx := newKernel(t), testenv.Context(t)
	s := k.Store("driver")
	quick := 100
	if testenv.InGuest() {
		quick = 20
	}
	names := make([]string, testenv.Rounds(quick, 500))
	for i := range names {
		names[i] = fmt.Sprintf("ns%03d", i)
	}
	outs, errs := make([][]byte, 3), make([]error, 3)
	var wg sync.WaitGroup
	for i := range outs {
		wg.Go(func() { outs[i], errs[i] = command("creator", append(list(k.dir), names...)...).CombinedOutput() })
	}
	done := make(chan struct{})
	go func() { wg.Wait(); close(done) }()
	for running := true; running; {
		select {
		case <-done:
			running = false
		case <-time.After(10 * time.Millisecond):
		}
		r, err := s.Reconcile(ctx, want(), netnsutil.WithGrace(time.Hour))
		must.NoError(t, err)
		must.SliceEmpty(t, r.Removed)
	}
	must.NoError(t, errors.Join(errs...), must.Sprintf("%s", outs))
	must.Eq(t, len(names), len(outs[0])+len(outs[1])+len(outs[2]))

	inodes := map[uint64]bool{}
	for _, name := range names {
		inodes[inode(t, k.path(name))] = true
	}
	must.MapLen(t, len(names), inodes)
	half := len(names) / 2
	must.Eq(t, report{Kept: names[:half], Removed: names[half:]}, reconcile(t, s, names[:half]))
	must.Eq(t, report{Removed: names[:half]}, reconcile(t, s, nil))
	k.mustBeEmpty()
	noThreadAstray(t)
}

// A namespace that has lost its links must not pass for the one that had them.
func TestHalfDeletedNamespaceIsMadeAgain(t *testing.T) {
	t.Parallel()
	k := newKernel(t)
	s := k.Store("driver")
	const beforeUnbind = 6
	stop(startProgram(t, "frozen", "crash", k.dir, strconv.Itoa(beforeUnbind)))
	old := inode(t, hold(t, k.path("a")))
	path, created, err := s.Ensure(t.Context(), "a")
	must.NoError(t, err)
	must.True(t, created)
	must.NotEq(t, old, inode(t, path))
	must.Eq(t, report{Kept: list("a")}, reconcile(t, s, list("a")))

	must.NoError(t, s.Delete(t.Context(), "a"))
	stop(startProgram(t, "frozen", "crash", k.dir, strconv.Itoa(beforeUnbind)))
	must.Eq(t, report{Missing: list("a")}, reconcile(t, s, list("a")))
}
