package output

import "strconv"

// MaxFiles is the most files that a log can have.
const MaxFiles = 1000

// Nth returns the name of the file that has been rotated n times.
func Nth(name string, n int) string {
	if n == 0 {
		return name
	}
	return name + "." + strconv.Itoa(n)
}
