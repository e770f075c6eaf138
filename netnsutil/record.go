package netnsutil

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/netnsutil/internal/nsys"
)

const recordVersion = 1

// A record says whose a namespace is. docs/formats-netns.md describes it.
type record struct {
	Version  int           `json:"version"`
	Owner    string        `json:"owner"`
	Boot     string        `json:"boot_id"`
	Inode    uint64        `json:"inode"`
	Cookie   uint64        `json:"cookie,omitempty"`
	Ctime    int64         `json:"ctime_ns,omitempty"`
	Claimed  time.Duration `json:"claimed_ns"` // since boot
	Adopted  bool          `json:"adopted,omitempty"`
	Deleting bool          `json:"deleting,omitempty"`
}

func (r record) id() nsys.ID { return nsys.ID{Inode: r.Inode, Cookie: r.Cookie, Ctime: r.Ctime} }

func (r record) encode() []byte {
	data, _ := json.Marshal(r) // strings, integers and booleans always encode
	return append(data, '\n')
}

// decodeRecord returns the zero record for an empty file. With an error it
// returns the version and owner alone, if those can be read.
func decodeRecord(data []byte) (record, error) {
	if len(data) == 0 {
		return record{}, nil
	}
	var head struct {
		Version int    `json:"version"`
		Owner   string `json:"owner"`
	}
	if json.Unmarshal(data, &head) != nil || head.Version < 1 || checkOwner(head.Owner) != nil {
		return record{}, errDamaged
	}
	known := record{Version: head.Version, Owner: head.Owner}
	if head.Version != recordVersion {
		return known, fmt.Errorf("ownership record has version %d, not %d: %w", head.Version, recordVersion, errors.ErrUnsupported)
	}
	var r record
	if json.Unmarshal(data, &r) != nil || r.Boot == "" || r.Inode == 0 || r.Claimed < 0 {
		return known, errDamaged
	}
	return r, nil
}

var errDamaged = errors.New("ownership record is damaged")
