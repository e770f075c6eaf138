package cpuset

import (
	"cmp"
	"fmt"
	"io/fs"
	"math/bits"
	"strconv"
	"strings"
)

const (
	// maxText bounds the work of parsing. String never writes half as much.
	maxText = 128 << 10
	tooLong = "longer than 128 KiB"
	// maxQuoted is how much of a bad text an error shows.
	maxQuoted = 64
)

// Parse reads a list in the kernel's syntax, such as "0-3,8".
//
// An item is an ID, a range "a-b" (or "a - b"), or a range with a stride
// "a-b:u/g", which takes the first u of every g IDs. Commas and white space
// separate items, which may overlap and come in any order. Trailing NULs are
// ignored, and an empty list is the empty set. IDs go up to [MaxID] and the
// list up to 128 KiB. The words "N" and "all" depend on the machine, so only
// [Topology.Parse] takes them.
//
// An error quotes the bad item and matches [fs.ErrInvalid].
func Parse(list string) (Set, error) { return parse(list, -1) }

// MustParse is like [Parse] but panics on a bad list. It is for constants.
func MustParse(list string) Set {
	s, err := Parse(list)
	if err != nil {
		panic(err)
	}
	return s
}

// parse reads a list in which N stands for highest, unless that is negative.
func parse(list string, highest int) (Set, error) {
	if len(list) > maxText {
		return Set{}, syntaxError("list", list, tooLong)
	}
	p := listParser{text: strings.TrimRight(list, "\x00 \t\r\n"), highest: highest}
	b := make(bitmap, 0, stackWords)
	for p.pos < len(p.text) {
		if isSeparator(p.text[p.pos]) {
			p.pos++
			continue
		}
		start := p.pos
		first, last, used, group := p.item()
		switch {
		case p.problem != "":
			for !p.atItemEnd() {
				p.pos++
			}
			item := p.text[start:p.pos]
			return Set{}, syntaxError("list item", item, cmp.Or(otherSyntax(item), p.problem))
		case used == group && first == last:
			b = b.add(first)
		case used == group:
			b = b.addRange(first, last)
		case used > 0:
			for ; first <= last; first += group {
				b = b.addRange(first, min(first+used-1, last))
			}
		}
	}
	return b.set(), nil
}

func syntaxError(kind, text, problem string) error {
	if len(text) > maxQuoted {
		text = text[:maxQuoted] + "..."
	}
	return fmt.Errorf("cpuset: parse %s %q: %s: %w", kind, text, problem, fs.ErrInvalid)
}

// otherSyntax explains a bad item that is how another tool names CPUs, or returns "".
func otherSyntax(item string) string {
	switch amount := strings.TrimRight(item, "m%"); {
	case strings.HasPrefix(strings.ToLower(item), "0x"):
		return "that is a mask, but a list such as 0-3,8 is wanted"
	case item[0] == '^' || item[0] == '!':
		return "CPUs cannot be excluded, so list those that are wanted"
	case amount != "" && strings.Trim(amount, "0123456789.") == "" && strings.ContainsAny(item, ".m%") && !strings.Contains(item, ".."):
		return "that is an amount of CPU, but IDs such as 0-3,8 are wanted"
	}
	return ""
}

func isSeparator(c byte) bool { return c == ',' || c == ' ' || '\t' <= c && c <= '\r' }

type listParser struct {
	text    string
	pos     int
	highest int
	problem string // the first one found
}

const wantItem = "want an ID such as 8, a range such as 0-3 or a stride such as 0-15:2/4"

// item reads "first-last:used/group" or one of its shorter forms.
func (p *listParser) item() (first, last, used, group int) {
	if rest := p.text[p.pos:]; rest[0]|0x20 == 'a' && len(rest) >= 3 && strings.EqualFold(rest[:3], "all") {
		p.pos += 3
		last = p.highestID()
	} else {
		first = p.number()
		if !p.dash() {
			p.endItem()
			return first, first, 1, 1
		}
		last = p.number()
	}
	used, group = 1, 1
	if p.skip(':') {
		used = p.number()
		if !p.skip('/') {
			p.fail(wantItem)
		}
		group = p.number()
	}
	p.endItem()
	if first > last {
		p.fail("the range runs backwards")
	}
	if group == 0 || used > group {
		p.fail("a stride u/g needs g above 0 and u at most g")
	}
	return first, last, used, group
}

func (p *listParser) number() int {
	n, i := 0, p.pos
	for ; i < len(p.text) && p.text[i]-'0' <= 9; i++ {
		n = min(n*10+int(p.text[i]-'0'), MaxID+1)
	}
	switch {
	case n > MaxID:
		p.fail("the highest ID allowed is " + strconv.Itoa(MaxID))
	case i > p.pos:
	case p.skip('N'):
		return p.highestID()
	default:
		p.fail(wantItem)
	}
	p.pos = i
	return n
}

func (p *listParser) highestID() int {
	if p.highest < 0 {
		p.fail(`"N" and "all" depend on the machine, so give the IDs`)
	}
	return p.highest
}

// dash reads "-" or " - ". A blank on one side only is refused, because
// "1 -3" and "1- 3" are as likely to be an exclusion and an open range.
func (p *listParser) dash() bool {
	if p.skip('-') {
		return true
	}
	start := p.pos
	if p.blanks() && p.skip('-') && p.blanks() {
		return true
	}
	p.pos = start
	return false
}

func (p *listParser) blanks() (found bool) {
	for p.skip(' ') || p.skip('\t') {
		found = true
	}
	return found
}

func (p *listParser) skip(c byte) bool {
	if p.pos < len(p.text) && p.text[p.pos] == c {
		p.pos++
		return true
	}
	return false
}

func (p *listParser) atItemEnd() bool { return p.pos == len(p.text) || isSeparator(p.text[p.pos]) }

func (p *listParser) endItem() {
	if !p.atItemEnd() {
		p.fail(wantItem)
	}
}

func (p *listParser) fail(problem string) {
	if p.problem == "" {
		p.problem = problem
	}
}

// String returns the list as the kernel prints it, such as "0-3,8".
// It is "" for the empty set.
func (s Set) String() string { return string(s.appendList(make([]byte, 0, 512))) }

func (s Set) appendList(b []byte) []byte {
	start, first := len(b), -1
	var carry uint64
	// The extra, empty word ends a range that reaches the top of the last one.
	for i := range s.words() + 1 {
		w := s.word(i)
		// A bit of edges is set where a range starts, and just past its end.
		for edges := w ^ (w<<1 | carry); edges != 0; edges &= edges - 1 {
			id := i*64 + bits.TrailingZeros64(edges)
			if first < 0 {
				first = id
				continue
			}
			if len(b) > start {
				b = append(b, ',')
			}
			b = appendID(b, first)
			if id-1 > first {
				b = appendID(append(b, '-'), id-1)
			}
			first = -1
		}
		carry = w >> 63
	}
	return b
}

// appendID is strconv.AppendInt with a faster path for the usual sizes.
func appendID(b []byte, id int) []byte {
	switch u := uint16(id); {
	case u < 10:
		return append(b, '0'+byte(u))
	case u < 100:
		return append(b, '0'+byte(u/10), '0'+byte(u%10))
	case u < 1000:
		return append(b, '0'+byte(u/100), '0'+byte(u/10%10), '0'+byte(u%10))
	}
	return strconv.AppendInt(b, int64(id), 10)
}
