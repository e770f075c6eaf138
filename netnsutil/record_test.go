package netnsutil

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func goldenRecords(t testing.TB) [][]byte {
	data, err := os.ReadFile("testdata/record-v1.golden")
	must.NoError(t, err)
	return slices.Collect(bytes.Lines(data))
}

func TestRecordGolden(t *testing.T) {
	const boot = "6f1c1b0e-5d0a-4c59-9a57-0d7c4c1f2e3a"
	golden := goldenRecords(t)
	for i, r := range []record{
		{Version: 1, Owner: "my-driver", Boot: boot, Inode: 4026532301, Cookie: 4099, Claimed: 24 * time.Hour},
		{Version: 1, Owner: "my-driver", Boot: boot, Inode: 4026532301, Ctime: 1700000000000000001, Adopted: true, Deleting: true},
	} {
		must.Eq(t, string(golden[i]), string(r.encode()))
		decoded, err := decodeRecord(append(slices.Clone(golden[i]), "   "...))
		must.NoError(t, err)
		must.Eq(t, r, decoded)
	}
}

func TestRecordOfAnotherVersion(t *testing.T) {
	r, err := decodeRecord([]byte(`{"version":2,"owner":"x","inode":"changed"}`))
	must.ErrorIs(t, err, errors.ErrUnsupported)
	must.Eq(t, record{Version: 2, Owner: "x"}, r)
}

func TestLongestRecordFitsAPage(t *testing.T) {
	r := record{1, strings.Repeat("\x01", maxName), strings.Repeat("f", 36), 1 << 63, 1 << 63, -1 << 63, 1 << 62, true, true}
	must.Less(t, 4096, len(r.encode()))
}

func FuzzDecodeRecord(f *testing.F) {
	for _, line := range goldenRecords(f) {
		f.Add(line)
		f.Add(line[:40])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := decodeRecord(data)
		if err != nil || len(data) == 0 {
			must.Eq(t, "", r.Boot) // so it matches no namespace
			return
		}
		again, err := decodeRecord(r.encode())
		must.NoError(t, err)
		must.Eq(t, r, again)
	})
}
