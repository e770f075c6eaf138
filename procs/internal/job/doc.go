// Package job follows a running task: it enforces the time limits, and works out why
// the task ended and what it used. The supervisor does this if there is one, and
// otherwise the caller.
package job
