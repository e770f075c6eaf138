package oci_test

import (
	"context"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestCreateUnderAShortageOfDescriptors(t *testing.T) {
	testenv.Root(t)
	r := convert(t, `{"pids":{"limit":9},"cpu":{"cpus":"0"},"devices":[{"allow":false}]}`)
	shortage.Descriptors(t, func(t *testing.T, under shortage.Under) {
		parent := testcg.Parent(t, "cpuset", "pids")
		create := func(ctx context.Context) error {
			_, err := r.Create(ctx, parent, "task")
			return err
		}
		if err := under(create); err != nil {
			must.ErrorIs(t, err, syscall.EMFILE)
			children, err := parent.Children()
			must.NoError(t, err)
			must.SliceEmpty(t, children)
			must.NoError(t, create(testenv.Context(t)))
		}
	})
}
