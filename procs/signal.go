package procs

import (
	"fmt"
	"syscall"
)

// ParseSignal returns the signal with the given name or number: "TERM",
// "sigterm", "15", "RTMIN+3" or "RTMAX-1". Case and the SIG prefix do not matter.
// RTMIN is 34, as programs built with glibc have it; those built with musl count
// from 35.
//
// Anything else, including "" and "0", is an error that matches [fs.ErrInvalid].
// Off Linux the error matches [errors.ErrUnsupported].
func ParseSignal(name string) (syscall.Signal, error) {
	sig, err := lookupSignal(name)
	if err != nil {
		return 0, fmt.Errorf("procs: parse signal %.32q: %w", name, err)
	}
	return sig, nil
}
