package cpuset

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"math"
	"strconv"
)

// MarshalText returns the list of [Set.String], so in JSON a Set is a string.
func (s Set) MarshalText() ([]byte, error) { return s.appendList([]byte{}), nil }

// UnmarshalText replaces s as [Set.Set] does.
func (s *Set) UnmarshalText(text []byte) error {
	return s.Set(string(text[:min(len(text), maxText+1)])) // enough to be refused
}

// MarshalBinary is MarshalText, for binary codecs.
func (s Set) MarshalBinary() ([]byte, error) { return s.MarshalText() }

// UnmarshalBinary is UnmarshalText.
func (s *Set) UnmarshalBinary(data []byte) error { return s.UnmarshalText(data) }

// UnmarshalJSON takes a list in a string, or an array of IDs and lists such as
// [0, "2-3"], of up to 128 KiB. It refuses a bare number, which could be an ID or a
// count. A null changes nothing.
func (s *Set) UnmarshalJSON(data []byte) error {
	if len(data) > maxText+len(`""`) {
		return syntaxError("JSON", string(data[:maxQuoted+1]), tooLong)
	}
	var value any
	if err := json.Unmarshal(data, &value); err != nil {
		return syntaxError("JSON", string(data), wantJSON)
	}
	switch value := value.(type) {
	case nil:
		return nil
	case string:
		return s.Set(value)
	case float64:
		return syntaxError("JSON", string(data), `a bare number could be an ID or a count, so put an ID in quotes or brackets`)
	case []any:
		var all Set
		for _, item := range value {
			one, err := jsonItem(item)
			if err != nil {
				return err
			}
			all = all.Union(one)
		}
		return s.assign(all)
	}
	return syntaxError("JSON", string(data), wantJSON)
}

const wantJSON = `want a list such as "0-3" or an array of IDs`

func jsonItem(item any) (Set, error) {
	switch item := item.(type) {
	case string:
		return Parse(item)
	case float64:
		if item >= 0 && item <= MaxID && item == math.Trunc(item) {
			return Of(int(item))
		}
	}
	text, _ := json.Marshal(item) // it was just decoded
	return Set{}, syntaxError("JSON item", string(text), "want an ID in 0-"+strconv.Itoa(MaxID)+` or a list such as "0-3"`)
}

// Set replaces s with the parsed list, or leaves it alone if the list is bad.
// It makes *Set a [flag.Value].
func (s *Set) Set(list string) error {
	parsed, err := Parse(list)
	if err != nil {
		return err
	}
	return s.assign(parsed)
}

func (s *Set) assign(value Set) error {
	if s == nil {
		return fmt.Errorf("cpuset: assign to a nil *Set: %w", fs.ErrInvalid)
	}
	*s = value
	return nil
}
