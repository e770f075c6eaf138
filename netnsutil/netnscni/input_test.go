package netnscni_test

import (
	"context"
	"io/fs"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/netnsutil/internal/nettest"
	"github.com/corral/corral/netnsutil/netnscni"
)

func TestMain(m *testing.M) { nettest.Main(m) }

func failure[T any](_ T, err error) error { return err }

func TestBadInput(t *testing.T) {
	type ports = []netnscni.Port
	dir, ctx, huge := t.TempDir()+"/cni", t.Context(), strings.Repeat("n", 2<<20)
	cni, err := netnscni.New(dir, nil)
	must.NoError(t, err)
	invalid := func(says string, err error) {
		t.Helper()
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.ErrorContains(t, err, says)
		must.Less(t, 1000, len(err.Error()))
	}
	list := []byte(`{"cniVersion":"1.0.0","name":"n","type":"t","capabilities":{"portMappings":true,"ips":true}}`)
	for says, c := range map[string]netnscni.Config{
		"0 bytes":         {},
		"2097152 bytes":   {List: []byte(huge)},
		"error parsing":   {List: []byte("{")},
		"no name":         {List: []byte(`{"type":"t"}`)},
		"missing 'type'":  {List: []byte(`{"name":"n"}`)},
		`name "../n"`:     {List: []byte(`{"name":"../n","type":"t"}`)},
		`cniVersion "9"`:  {List: []byte(`{"cniVersion":"9","name":"n","type":"t"}`)},
		`"portMappings"`:  {List: []byte(`{"name":"n","type":"t"}`), Ports: ports{{Host: 1, Inside: 1}}},
		`"bandwidth"`:     {List: list, Capabilities: map[string]any{"bandwidth": 1}},
		"capability ips":  {List: list, Capabilities: map[string]any{"ips": func() {}}},
		"as JSON":         {List: list, Capabilities: map[string]any{"ips": huge}},
		"not both":        {List: list, Capabilities: map[string]any{"portMappings": nil}, Ports: ports{{Host: 1, Inside: 1}}},
		`Interface "..":`: {List: list, Interface: ".."},
		`Interface "nn`:   {List: list, Interface: huge},
		"1 to 65535":      {List: list, Ports: ports{{Host: 80}}},
		"tcp, udp":        {List: list, Ports: ports{{Host: 1, Inside: 1, Protocol: huge}}},
		"twice":           {List: list, Ports: ports{{Host: 1, Inside: 1}, {Host: 1, Inside: 2, Protocol: "TCP"}}},
		`Args["a"]`:       {List: list, Args: map[string]string{"a": "b;c=d"}},
		"Args are over":   {List: list, Args: map[string]string{"a": huge}},
	} {
		invalid(says, failure(cni.Add(ctx, "/run/netns/a", c)))
	}
	everyCall := func(ctx context.Context, cni *netnscni.Runtime, path string) []error {
		return []error{failure(cni.Add(ctx, path, netnscni.Config{List: list})), cni.Check(ctx, path), cni.Delete(ctx, path), failure(cni.Reconcile(ctx))}
	}
	for _, path := range []string{"", "a\x00", huge} {
		for _, err := range append(everyCall(ctx, cni, path)[:3], failure(netnscni.New(path)), failure(netnscni.New(dir, netnscni.WithPluginDirs(path)))) {
			invalid("a path is", err)
		}
	}
	invalid("no plugin directory", failure(netnscni.New(dir, netnscni.WithPluginDirs())))
	var none context.Context
	for _, err := range everyCall(none, cni, "a") {
		invalid("nil context", err)
	}
	for _, err := range append(everyCall(ctx, nil, "a"), everyCall(ctx, new(netnscni.Runtime), "a")...) {
		invalid("not from New", err)
	}
	must.DirNotExists(t, dir)
}
