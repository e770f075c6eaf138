package cgfs

import (
	"bytes"
	"iter"
	"math"
)

// Pairs yields the first word and the rest of each line. It allocates nothing.
func Pairs(data []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for len(data) > 0 {
			var line []byte
			line, data = Cut(data, '\n')
			if len(line) > 0 && !yield(Cut(line, ' ')) {
				return
			}
		}
	}
}

// Cut splits data around the first sep. Without one, after is empty.
func Cut(data []byte, sep byte) (before, after []byte) {
	if i := bytes.IndexByte(data, sep); i >= 0 {
		return data[:i], data[i+1:]
	}
	return data, nil
}

// ParseUint parses a decimal number that may end in a newline. It allocates nothing.
func ParseUint(data []byte) (n uint64, ok bool) {
	if last := len(data) - 1; last >= 0 && data[last] == '\n' {
		data = data[:last]
	}
	for _, c := range data {
		digit := uint64(c - '0')
		if digit > 9 || n > (math.MaxUint64-digit)/10 {
			return 0, false
		}
		n = n*10 + digit
	}
	return n, len(data) > 0
}

// Value returns the rest of the first line that starts with key and a space, or
// nil. It allocates nothing, and is faster than Pairs for a few keys of many.
func Value(data []byte, key string) []byte {
	for from := 0; from <= len(data); {
		i := bytes.Index(data[from:], []byte(key))
		if i < 0 {
			break
		}
		start := from + i
		end := start + len(key)
		if (start == 0 || data[start-1] == '\n') && end < len(data) && data[end] == ' ' {
			line, _ := Cut(data[end+1:], '\n')
			return line
		}
		from = start + 1
	}
	return nil
}
