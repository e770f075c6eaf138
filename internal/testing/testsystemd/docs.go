package testsystemd

import (
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

// DocumentedUnit returns the [Service] settings, but for ExecStart, of the first
// unit file under a heading of a Markdown page.
func DocumentedUnit(t testing.TB, page, heading string) (properties []string) {
	t.Helper()
	data, err := os.ReadFile(page)
	must.NoError(t, err)
	_, text, _ := strings.Cut(string(data), "# "+heading+"\n")
	_, text, _ = strings.Cut(text, "[Service]\n")
	for line := range strings.SplitSeq(text, "\n") {
		if strings.HasPrefix(line, "[") || strings.HasPrefix(line, "```") {
			break
		}
		if strings.Contains(line, "=") && !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, "ExecStart=") {
			properties = append(properties, line)
		}
	}
	must.SliceNotEmpty(t, properties, must.Sprintf("%s has no unit under %q", page, heading))
	return properties
}
