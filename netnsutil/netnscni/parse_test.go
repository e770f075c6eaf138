package netnscni

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/utils"
	"github.com/shoenig/test/must"
)

func TestResultOfEachVersion(t *testing.T) {
	for _, data := range []string{
		`{"cniVersion":"0.2.0","ip4":{"ip":"10.0.0.2/24"},"ip6":{"ip":"fd00::2/64"},"dns":{"search":["a"]}}`,
		`{"cniVersion":"0.4.0","ips":[{"version":"4","address":"10.0.0.2/24"},{"version":"6","address":"fd00::2/64"}],"dns":{"search":["a"]}}`,
		`{"cniVersion":"1.0.0","interfaces":[{"name":"br0"},{"name":"eth0","sandbox":"/x"}],"dns":{"search":["a"]},
		  "ips":[{"interface":0,"address":"10.0.0.1/24"},{"interface":1,"address":"10.0.0.2/24"},{"interface":9,"address":"fd00::2/64"}]}`,
	} {
		result, err := parseResult([]byte(data))
		must.NoError(t, err)
		must.Eq(t, "[10.0.0.2/24 fd00::2/64] [a]", fmt.Sprint(result.Addresses, result.DNS.Search))
	}
}

func TestRecordOfVersion1(t *testing.T) {
	for _, name := range []string{"eth0", "eth1"} {
		a := attachment{dir: filepath.Join("testdata/v1", keyOf("/run/netns/web"), name)}
		golden, err := os.ReadFile(a.file(recordFile))
		must.NoError(t, err)
		must.NoError(t, json.Unmarshal(golden, &a.record))
		a.dir = t.TempDir()
		must.NoError(t, a.save())
		written, err := os.ReadFile(a.file(recordFile))
		must.NoError(t, err)
		must.Eq(t, strings.ReplaceAll(string(golden), "\r", ""), string(written))
	}
}

func FuzzInput(f *testing.F) {
	f.Add([]byte(`{"cniVersion":"1.0.0","name":"n","type":"t"}`), "/run/netns/ é.a")
	f.Add([]byte(`{"cniVersion":"1.0.0","name":"n","plugins":[{"type":"t"},null]}`), "/")
	f.Add([]byte(`{"cniVersion":"1.0.0","ips":[null,{"interface":0}],"interfaces":[null]}`), "_")
	f.Add([]byte(`{"cniVersion":"0.4.0","ips":[null],"interfaces":[null],"routes":[null]}`), "é-a")
	f.Fuzz(func(t *testing.T, data []byte, path string) {
		must.Nil(t, utils.ValidateContainerID(containerID(path)))
		_, _ = parseResult(data) // must not panic
		r, list, err := Config{List: data}.request()
		if err != nil {
			return
		}
		// What was accepted must still be there for DEL.
		stored, err := json.Marshal(record{Plugins: len(list.Plugins), request: r})
		must.NoError(t, err)
		a := attachment{dir: "testdata"}
		must.NoError(t, json.Unmarshal(stored, &a.record))
		_, err = a.list(resultFile)
		must.NoError(t, err)
	})
}
