package cpuset

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"iter"
	"math/bits"
	"strings"
)

// MaxID is the highest ID that a Set can hold. Linux supports 8,192 CPUs.
const MaxID = 16383

// Set is an immutable set of CPU or memory node IDs. Equal sets compare equal
// with ==, so a Set can be a map key. The zero Set is empty.
type Set struct {
	// Little-endian 64-bit words, of which the last is never zero.
	bits string
}

// Of returns the set of the given IDs, which must be in 0..MaxID.
func Of(ids ...int) (Set, error) {
	var b bitmap
	for _, id := range ids {
		if id < 0 || id > MaxID {
			return Set{}, fmt.Errorf("cpuset: ID %d is outside 0-%d: %w", id, MaxID, fs.ErrInvalid)
		}
		b = b.add(id)
	}
	return b.set(), nil
}

// Len returns the number of IDs in s.
func (s Set) Len() int {
	n := 0
	for i := range s.words() {
		n += bits.OnesCount64(s.word(i))
	}
	return n
}

// IsEmpty reports whether s has no IDs.
func (s Set) IsEmpty() bool { return s.bits == "" }

// Contains reports whether id is in s.
func (s Set) Contains(id int) bool {
	return id >= 0 && id>>3 < len(s.bits) && s.bits[id>>3]>>(id&7)&1 != 0
}

// All yields the IDs in ascending order. Use [slices.Collect] for a slice.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range s.words() {
			for w := s.word(i); w != 0; w &= w - 1 {
				if !yield(i*64 + bits.TrailingZeros64(w)) {
					return
				}
			}
		}
	}
}

// Union returns the IDs that are in s or in t.
func (s Set) Union(t Set) Set {
	return combine(s, t, func(a, b uint64) uint64 { return a | b })
}

// Intersection returns the IDs that are in both s and t.
func (s Set) Intersection(t Set) Set {
	return combine(s, t, func(a, b uint64) uint64 { return a & b })
}

// Difference returns the IDs of s that are not in t.
func (s Set) Difference(t Set) Set {
	return combine(s, t, func(a, b uint64) uint64 { return a &^ b })
}

// IsSubsetOf reports whether every ID of s is in t.
func (s Set) IsSubsetOf(t Set) bool {
	for i := range s.words() {
		if s.word(i)&^t.word(i) != 0 {
			return false
		}
	}
	return true
}

// Overlaps reports whether s and t have an ID in common.
func (s Set) Overlaps(t Set) bool {
	for i := range s.words() {
		if s.word(i)&t.word(i) != 0 {
			return true
		}
	}
	return false
}

func combine(s, t Set, op func(a, b uint64) uint64) Set {
	b := make(bitmap, 0, stackWords)
	for i := range max(s.words(), t.words()) {
		b = append(b, op(s.word(i), t.word(i)))
	}
	return b.set()
}

func (s Set) words() int { return len(s.bits) / 8 }

// word returns the bits for IDs 64i to 64i+63; past the end they are zero.
func (s Set) word(i int) uint64 {
	if i >= s.words() {
		return 0
	}
	return binary.LittleEndian.Uint64([]byte(s.bits[i*8 : i*8+8]))
}

// last returns the highest ID, or -1 if there is none.
func (s Set) last() int {
	if s.IsEmpty() {
		return -1
	}
	i := s.words() - 1
	return i*64 + bits.Len64(s.word(i)) - 1
}

// stackWords is enough for 1,024 CPUs, so most bitmaps stay off the heap.
const stackWords = 16

// A bitmap is a Set under construction. Its methods grow it as append does.
type bitmap []uint64

func (b bitmap) reach(id int) bitmap {
	for len(b) <= id>>6 {
		b = append(b, 0)
	}
	return b
}

func (b bitmap) add(id int) bitmap {
	b = b.reach(id)
	b[id>>6] |= 1 << (id & 63)
	return b
}

func (b bitmap) addRange(first, last int) bitmap {
	b = b.reach(last)
	for first <= last {
		end := min(last, first|63)
		b[first>>6] |= ^uint64(0) >> (63 - (end - first)) << (first & 63)
		first = end + 1
	}
	return b
}

func (b bitmap) set() Set {
	for len(b) > 0 && b[len(b)-1] == 0 {
		b = b[:len(b)-1]
	}
	var out strings.Builder
	out.Grow(len(b) * 8)
	for _, w := range b {
		var word [8]byte
		binary.LittleEndian.PutUint64(word[:], w)
		out.Write(word[:])
	}
	return Set{out.String()}
}
