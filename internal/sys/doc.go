// Package sys holds the small services of the system that several packages need:
// the boot ID, file locks, polling and OOM scores.
package sys
