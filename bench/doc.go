// Bench measures corral beside its peers and a floor of raw system calls, and
// prints one Markdown table, with minor figures on standard error. Run it as root
// from the top of the repository:
//
//	go run -C bench . [-rows NAME,...] [-cpuprofile DIR]
//
// The command makes parent cgroups beneath its own, and runs each row in a
// worker that has PID, mount and network namespaces to itself. Whatever a row
// starts, mounts or links therefore ends with its worker, and the command removes
// the cgroups, however the row ended. A contender that did not do its work fails
// the run.
//
// It is a module of its own so that the peers stay out of corral's go.mod.
package main
