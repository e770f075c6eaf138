package launch

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// users spares most starts the parsing of the account files.
var users = userCache{files: [2]string{"/etc/passwd", "/etc/group"}, settle: 2 * time.Second}

const maxCachedUsers = 64

// A userCache remembers lookups for as long as the files that they read stay the same.
type userCache struct {
	files [2]string

	// Time stamps are coarse, so a file that has changed within settle could change again
	// and look the same.
	settle time.Duration

	mu      sync.Mutex
	version [2]fileVersion
	byName  map[[2]string]User // by the names of the user and its primary group
}

type fileVersion struct {
	major, minor uint32
	inode        uint64
	changed      unix.StatxTimestamp
}

// get returns what find returns, or has returned for these names. Nobody may change its Groups.
func (c *userCache) get(name, group string, find func() (User, error)) (User, error) {
	version, settled := c.currentVersion()
	if !settled {
		return find()
	}
	key := [2]string{name, group}
	c.mu.Lock()
	u, found := c.byName[key]
	found = found && c.version == version
	c.mu.Unlock()
	if found {
		return u, nil
	}
	u, err := find()
	if err != nil {
		return u, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.version != version || len(c.byName) >= maxCachedUsers {
		c.version, c.byName = version, map[[2]string]User{}
	}
	c.byName[key] = u
	return u, nil
}

func (c *userCache) currentVersion() (version [2]fileVersion, settled bool) {
	for i, path := range c.files {
		var st unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_FORCE_SYNC, unix.STATX_INO|unix.STATX_CTIME, &st)
		if err != nil || time.Since(time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec))) < c.settle {
			return version, false
		}
		version[i] = fileVersion{st.Dev_major, st.Dev_minor, st.Ino, st.Ctime}
	}
	return version, true
}
