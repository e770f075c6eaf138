package netnscni

import "time"

// WithTimeouts replaces the time that a plugin gets in a rollback, and as an orphan.
func WithTimeouts(rollback, orphan time.Duration) Option {
	return func(r *Runtime) { r.rollbackTimeout, r.orphanTimeout = rollback, orphan }
}
