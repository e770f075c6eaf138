package corral_test

import (
	"fmt"
	"go/format"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

const module = "github.com/corral/corral"

func TestMain(m *testing.M) { testenv.Main(m) }

// goTool runs the go command in dir.
func goTool(t *testing.T, dir string, args ...string) string {
	t.Helper()
	testenv.Processes(t)
	if testenv.InGuest() {
		t.Skip("a guest has no Go toolchain")
	}
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	must.NoError(t, err, must.Sprint(stderr.String()))
	return string(out)
}

func read(t *testing.T, file string) string {
	data, err := os.ReadFile(file)
	must.NoError(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func write(t *testing.T, file, text string) {
	must.NoError(t, os.MkdirAll(filepath.Dir(file), 0o755))
	must.NoError(t, os.WriteFile(file, []byte(text), 0o644))
}

func pages(t *testing.T) []string {
	files, err := filepath.Glob("docs/*.md")
	must.NoError(t, err)
	must.SliceNotEmpty(t, files)
	return append(files, "README.md")
}

// Each block of Go in the manual is a whole file, and is built in a module outside
// the checkout. The README's program and the test of a driver are run too.
func TestManualCompiles(t *testing.T) {
	here, err := os.Getwd()
	must.NoError(t, err)
	dir := t.TempDir()
	// Our own requirements spare it the network.
	write(t, dir+"/go.sum", read(t, "go.sum"))
	write(t, dir+"/go.mod", strings.Replace(read(t, "go.mod"), module, "example.com/reader", 1)+
		fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", module, here))

	for _, page := range pages(t) {
		for i, block := range regexp.MustCompile("(?ms)^```go\n(.*?)^```$").FindAllStringSubmatch(read(t, page), -1) {
			formatted, err := format.Source([]byte(block[1]))
			must.NoError(t, err, must.Sprint(page))
			must.Eq(t, string(formatted), block[1], must.Sprint(page))
			name := "block.go"
			if strings.Contains(block[1], "\nfunc Test") {
				name = "block_test.go"
			}
			write(t, fmt.Sprintf("%s/%s%d/%s", dir, strings.TrimSuffix(filepath.Base(page), ".md"), i, name), block[1])
		}
	}
	goTool(t, dir, "vet", "./...")
	goTool(t, dir, "test", "./testing0")
	t.Run("README", func(t *testing.T) {
		testenv.Root(t)
		testcg.Parent(t, "memory")
		if support, _ := procs.Probe(t.Context()); !support.Isolation {
			t.Skip("tasks cannot be isolated here")
		}
		must.Eq(t, "nobody\nlo\nexited with code 0\n", goTool(t, dir, "run", "./README0"))
	})
}

func TestManualLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`).FindAllStringSubmatch(read(t, page), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), link[1]))
			must.NoError(t, err, must.Sprint(page))
		}
	}
}
