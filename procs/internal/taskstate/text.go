package taskstate

import (
	"bytes"
	"encoding/base64"
	"unicode/utf8"
)

// Text is a path, which may hold any byte but NUL. JSON would change one that is not
// UTF-8 into the name of another file, so such a one is stored as a NUL and its base64.
type Text string

// MarshalText leaves UTF-8 as it is.
func (t Text) MarshalText() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return []byte(t), nil
	}
	return base64.StdEncoding.AppendEncode([]byte{0}, []byte(t)), nil
}

// UnmarshalText undoes MarshalText.
func (t *Text) UnmarshalText(text []byte) (err error) {
	if encoded, ok := bytes.CutPrefix(text, []byte{0}); ok {
		text, err = base64.StdEncoding.AppendDecode(nil, encoded)
	}
	*t = Text(text)
	return err
}
