package cgroupslib

import (
	"slices"
	"testing"

	"github.com/shoenig/test/must"
)

func TestDiskStackTakesTheLargerLayer(t *testing.T) {
	src := &sourcesV2[slices.IndexFunc(sourcesV2, func(s source) bool { return s.file == "io.stat" })]
	// 253:0 is built on 8:0 and 8:16, and 7:0 stands alone.
	d := diskStack{
		devices: []byte("253:0 8:0 8:16 7:0 "),
		top:     map[string]bool{"253:0": true, "7:0": true},
		bottom:  map[string]bool{"8:0": true, "8:16": true, "7:0": true},
	}
	for text, want := range map[string]uint64{
		"253:0 wbytes=10\n8:0 wbytes=4\n8:16 wbytes=6\n7:0 wbytes=1\n":     11, // striped
		"253:0 wbytes=10\n8:0 wbytes=10\n8:16 wbytes=10\n7:0 wbytes=1\n":   21, // mirrored
		"253:0 wbytes=10\n8:0 wbytes=0\n8:16 \n7:0 wbytes=1\n":             11, // not passed down
		"253:0 wbytes=10\n9:9 8:0 wbytes=4\n8:16 wbytes=6\n7:0 wbytes=1\n": 11, // a newline is missing
	} {
		var s Stats
		must.NoError(t, d.parse(src, []byte(text), &s))
		must.Eq(t, measured(want), s.IO.WriteBytes, must.Sprint(text))
	}
}
