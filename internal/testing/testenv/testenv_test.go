package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	Program("echo", func() { fmt.Print(Name(), " ", strings.Join(os.Args[1:], ",")) })
	Main(m)
}

func TestCommandNeedsNoEnvironment(t *testing.T) {
	Processes(t)
	argv := Command("echo", "a", "-b")
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Dir = []string{}, t.TempDir()
	out, err := cmd.Output()
	must.NoError(t, err)
	name, args, _ := strings.Cut(string(out), " ")
	must.Eq(t, "a,-b", args)
	must.StrHasPrefix(t, prefix(), name)
	must.StrNotHasPrefix(t, prefix()+"-", name, must.Sprint("a child's names could clash with ours"))
}

func TestNamesDiffer(t *testing.T) {
	must.NotEq(t, Name(), Name())
}

func TestRounds(t *testing.T) {
	t.Setenv("CORRAL_FULL", "")
	must.Eq(t, 3, Rounds(3, 2000))
	t.Setenv("CORRAL_FULL", "1")
	must.Eq(t, 2000, Rounds(3, 2000))
}

func TestPropertiesRepeat(t *testing.T) {
	var runs [2][]int
	for i := range runs {
		rapid.Check(t, func(t *rapid.T) { runs[i] = append(runs[i], rapid.Int().Draw(t, "n")) })
	}
	must.SliceNotEmpty(t, runs[0])
	must.Eq(t, runs[0], runs[1])
}
