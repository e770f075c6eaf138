package corral_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

// arrows has the public packages that each core package may depend on, at any depth.
var arrows = map[string][]string{
	"backoff":    nil,
	"cgroupslib": {"backoff"},
	"cpuset":     {"backoff", "cgroupslib"},
	"oomscore":   {"backoff", "cgroupslib"},
	"netnsutil":  {"backoff"},
	"procs":      {"backoff", "cgroupslib", "oomscore", "procs/sandbox"},
}

// light has the only foreign packages that a core package may depend on.
var light = []string{
	"golang.org/x/sys/unix", "github.com/moby/sys/mountinfo",
	"github.com/hashicorp/go-multierror", "github.com/hashicorp/errwrap",
	"github.com/containerd/cgroups/v3", "github.com/moby/sys/userns",
}

// networking is what netnsutil may depend on besides, and no other core package.
var networking = []string{"net", "github.com/vishvananda/netns", "github.com/vishvananda/netlink", "github.com/vishvananda/netlink/nl"}

// list returns, for each of our packages, the packages in one of its fields.
func list(t *testing.T, field string) map[string][]string {
	t.Setenv("GOOS", "linux")
	all := map[string][]string{}
	for line := range strings.Lines(goTool(t, ".", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, "./...")) {
		words := strings.Fields(line)
		all[strings.TrimPrefix(words[0], module+"/")] = words[1:]
	}
	return all
}

func TestImportArrows(t *testing.T) {
	deps := list(t, "Deps")
	for name, allowed := range arrows {
		must.SliceNotEmpty(t, deps[name])
		for _, dep := range deps[name] {
			why := must.Sprint(name, " depends on ", dep)
			ours, isOurs := strings.CutPrefix(dep, module+"/")
			host, _, _ := strings.Cut(dep, "/")
			switch {
			case name == "netnsutil" && slices.Contains(networking, dep):
			case isOurs && !strings.Contains(ours, "internal/"):
				must.SliceContains(t, allowed, ours, why)
			case !isOurs && strings.Contains(host, "."):
				dep, _, _ = strings.Cut(dep, "/internal/")
				must.SliceContains(t, light, dep, why)
			default:
				must.SliceNotContains(t, []string{"testing", "net"}, dep, why)
			}
		}
	}
}

func TestExamplesUseThePublicAPI(t *testing.T) {
	imports := list(t, "Imports")
	for _, name := range []string{"examples/run", "examples/driver"} {
		must.SliceNotEmpty(t, imports[name])
		for _, path := range imports[name] {
			must.StrNotContains(t, path, "/internal/")
		}
	}
}
