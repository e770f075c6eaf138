// Package sys holds the small services of the system that several packages need:
// the boot ID, file locks, OOM scores, polling, and waiting for descriptors and disks.
package sys
