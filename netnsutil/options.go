package netnsutil

import (
	"context"
	"time"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/reconcile"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

// An Option changes how [NewStore] sets up a Store.
type Option func(*config)

type config = nsys.Config

// WithDir keeps the names in dir instead of /run/netns. The directory is made
// when first needed and becomes a shared mount, which stays. Put nothing else
// in it.
func WithDir(dir string) Option { return func(c *config) { c.Dir = dir } }

// WithRecordDir keeps the ownership records in dir/netns.owners instead of
// /run/netns.owners, and likewise for another directory of names. The rest of dir
// is left alone. Use it where the usual place cannot be written or does not last,
// as in a container that mounts only the host's /run/netns. All Stores with the
// same names need the same records, and Stores with other names need others.
func WithRecordDir(dir string) Option { return func(c *config) { c.RecordDir = dir } }

// WithAdoption makes the Store treat a namespace as its own if no owner has a
// record of it and match accepts its name. It is for namespaces that a driver
// made before it used this package. match may be called concurrently.
//
// An adopted name may be a mere alias of a live container's namespace. So its
// processes are never killed, and while it has processes or another name, it
// keeps its links.
func WithAdoption(match func(name string) bool) Option { return func(c *config) { c.Adopt = match } }

// WithStoreTearDown has the Store call hook to release what a namespace holds
// outside itself, such as an address lease. The Delete method of a
// netnscni.Runtime is such a hook. If the option is given several times, the last
// hook runs first.
//
// [Store.Delete] and [Store.Reconcile] call hook before the namespace at path loses
// its links, and [Store.Ensure] does before it replaces a half-deleted one. They
// also call it for a name whose namespace is already gone, as after a reboot. They
// never do for another's namespace, nor for one that keeps its links because it is
// the host's or an alias. If hook fails, the name stays, half-deleted, for the
// next attempt.
//
// hook is called concurrently for different names, and may be called again for
// one. Its context ends within a minute. The name is locked meanwhile, so hook must
// not create, ensure or delete it.
func WithStoreTearDown(hook func(ctx context.Context, path string) error) Option {
	return func(c *config) {
		if hook != nil {
			c.TearDown = append(c.TearDown, hook)
		}
	}
}

// A ReconcileOption changes what [Store.Reconcile] does.
type ReconcileOption func(*policy)

type policy struct {
	grace    time.Duration
	workers  int
	dryRun   bool
	kill     bool
	tearDown func(ctx context.Context, name, path string) error
}

// WithGrace spares namespaces that were created or ensured less than d before the
// pass began. It has to cover the time from [Store.Create] until wanted lists
// the name. The default is one minute; d must not be negative.
func WithGrace(d time.Duration) ReconcileOption { return func(p *policy) { p.grace = d } }

// DryRun reports what a pass would do, but changes nothing and calls no hook.
func DryRun() ReconcileOption { return func(p *policy) { p.dryRun = true } }

// KillInUse sends SIGKILL to the processes in an unwanted namespace and then
// removes it. The namespace is still left as in use if it was adopted, or holds
// the caller, PID 1, or a process that also has a thread in another namespace.
func KillInUse() ReconcileOption { return func(p *policy) { p.kill = true } }

// WithTearDown calls hook before this pass takes a namespace's links and name, and
// before the hooks of [WithStoreTearDown], which also cover [Store.Delete]. If hook
// fails, the namespace stays for the next pass. path is empty if only the record is
// left, as after "ip netns delete".
//
// hook is called concurrently for different names, and may be called again for
// one after a failure or crash. The name is locked meanwhile, so hook must not
// create, ensure or delete it.
func WithTearDown(hook func(ctx context.Context, name, path string) error) ReconcileOption {
	return func(p *policy) { p.tearDown = hook }
}

// WithConcurrency sets how many namespaces are handled at once, from 1 to 1024.
// The default is 128: deleting a link is mostly waiting for the kernel. Each takes a
// thread and up to 8 descriptors, and a pass handles fewer if it would take more than
// half of RLIMIT_NOFILE, or of the room below the caller's pids.max. Names that still
// fail for lack of descriptors are tried again, one at a time.
func WithConcurrency(n int) ReconcileOption { return func(p *policy) { p.workers = n } }

func newPolicy(opts []ReconcileOption) (policy, error) {
	p := policy{grace: reconcile.DefaultGrace, workers: 128}
	for _, opt := range opts {
		if opt != nil {
			opt(&p)
		}
	}
	if p.workers < 1 || p.workers > 1024 {
		return p, errs.Invalidf("concurrency must be from 1 to 1024")
	}
	return p, nil
}
