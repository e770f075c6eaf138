package sys

import "bytes"

// StatusField returns a field of the content of /proc/PID/status, or "" if there is none.
// It cannot return the first, Name.
func StatusField(status []byte, key string) string {
	_, rest, _ := bytes.Cut(status, []byte("\n"+key+":\t"))
	value, _, _ := bytes.Cut(rest, []byte("\n"))
	return string(value)
}
