package launch

import (
	"io"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
)

func TestUserCacheFollowsTheFiles(t *testing.T) {
	dir := t.TempDir()
	c := &userCache{files: [2]string{dir + "/passwd", dir + "/group"}, settle: time.Hour}
	write := func(path string) { must.NoError(t, os.WriteFile(path, []byte("x"), 0o600)) }
	var lookups uint32
	get := func(name, group string) uint32 {
		u, err := c.get(name, group, func() (User, error) { lookups++; return User{UID: lookups}, nil })
		must.NoError(t, err)
		return u.UID
	}
	settle := func() {
		testenv.Eventually(t, "the files to be old enough", func() bool { _, settled := c.currentVersion(); return settled })
	}

	write(c.files[0])
	write(c.files[1])
	must.NotEq(t, get("a", ""), get("a", ""), must.Sprint("files that have just changed"))

	c.settle = 50 * time.Millisecond
	for _, path := range c.files {
		settle()
		before := get("a", "")
		must.Eq(t, before, get("a", ""))
		must.NotEq(t, before, get("b", ""))
		must.NotEq(t, before, get("a", "b"))
		write(path) // in place, and to the same size
		settle()
		must.NotEq(t, before, get("a", ""))
	}

	_, err := c.get("failing", "", func() (User, error) { return User{}, io.EOF })
	must.ErrorIs(t, err, io.EOF)
	must.Positive(t, get("failing", ""))

	for i := range 2 * maxCachedUsers {
		get(strconv.Itoa(i), "")
	}
	must.LessEq(t, maxCachedUsers, len(c.byName))

	must.NoError(t, os.Remove(c.files[1]))
	must.NotEq(t, get("a", ""), get("a", ""), must.Sprint("a file that is missing"))
}
