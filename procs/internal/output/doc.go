// Package output copies what a task writes to a writer of the caller's, or to a log that
// rotates, and reads such a log back. The caller and the supervisor share it.
package output
