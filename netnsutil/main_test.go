package netnsutil_test

import (
	"context"
	"testing"

	"github.com/corral/corral/netnsutil/internal/nettest"
)

func TestMain(m *testing.M) { nettest.Main(m) }

func want(names ...string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return names, nil }
}
