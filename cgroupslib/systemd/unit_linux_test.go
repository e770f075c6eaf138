package systemd

import (
	"io/fs"
	"path"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/internal/testing/testsystemd"
)

//ci:guest systemd

func TestSystemdUnitOutlastsItsDriver(t *testing.T) {
	testsystemd.Require(t)
	ctx, host, name := testenv.Context(t), testcg.Host(t), testenv.Name()
	t.Cleanup(func() { must.NoError(t, Release(ctx, host, name)) })

	driver := testsystemd.Place{}.Start(t, testenv.Command("driver", "unit", name)...)
	first := nthReport(t, driver, 0)
	must.Eq(t, "/system.slice/"+driver.Name, first.Self)
	must.Eq(t, "/system.slice/corral-"+name+".service/"+name, first.Parent)

	testsystemd.Systemctl(t, "daemon-reload")
	driver.Restart(t)
	second := nthReport(t, driver, 1)
	must.True(t, second.Found)
	must.Eq(t, first.Task, second.Task)
	first.mustHold(t, true)

	holder, err := strconv.Atoi(read(t, mount, path.Dir(first.Parent), holderLeaf, "cgroup.procs"))
	must.NoError(t, err)
	must.NoError(t, syscall.Kill(holder, syscall.SIGKILL))
	testenv.Eventually(t, "systemd to reap the holder", func() bool { return syscall.Kill(holder, 0) != nil })
	parent, err := Claim(ctx, host, name)
	must.NoError(t, err)
	must.True(t, parent.Owned())
	first.mustHold(t, true)

	must.NoError(t, Release(ctx, host, name))
	must.DirNotExists(t, path.Join(mount, path.Dir(first.Parent)))
}

func TestSystemdClaimsAtOnce(t *testing.T) {
	testsystemd.Require(t)
	ctx, host, name := testenv.Context(t), testcg.Host(t), testenv.Name()
	t.Cleanup(func() { must.NoError(t, Release(ctx, host, name)) })

	var parents [3]*cgroupslib.Group
	var errs [3]error
	var wg sync.WaitGroup
	for i := range parents {
		wg.Go(func() { parents[i], errs[i] = Claim(ctx, host, name, InSlice("batch.slice")) })
	}
	wg.Wait()
	for i, parent := range parents {
		must.NoError(t, errs[i])
		must.Eq(t, "/batch.slice/corral-"+name+".service/"+name, parent.String())
	}

	// The name is good again after a removal, and after a release.
	must.NoError(t, parents[0].Remove(ctx))
	parent, err := Claim(ctx, host, name)
	must.NoError(t, err)
	must.NoError(t, Release(ctx, host, name))
	_, err = Claim(ctx, host, name)
	must.NoError(t, err)
	_, err = parent.Procs()
	must.ErrorIs(t, err, cgroupslib.ErrGone)
}

func TestSystemdClaimDuringRelease(t *testing.T) {
	testsystemd.Require(t)
	ctx, host, name := testenv.Context(t), testcg.Host(t), testenv.Name()
	t.Cleanup(func() { must.NoError(t, Release(ctx, host, name)) })
	old, err := Claim(ctx, host, name)
	must.NoError(t, err)
	g, err := host.Open(path.Dir(old.String()))
	must.NoError(t, err)
	m, err := connect(ctx, busAddress())
	must.NoError(t, err)
	defer m.Close()

	// A release that is slow to look finds the unit running again.
	must.NoError(t, Release(ctx, host, name))
	_, err = Claim(ctx, host, name)
	must.NoError(t, err)
	must.NoError(t, m.awaitEnd(ctx, unitName(name), g))
}

func TestSystemdClaimOfAUnitThatStaysLoaded(t *testing.T) {
	testsystemd.Require(t)
	ctx, host, name := testenv.Context(t), testcg.Host(t), testenv.Name()
	t.Cleanup(func() { must.NoError(t, Release(ctx, host, name)) })
	other := testsystemd.Place{Properties: []string{"After=" + unitName(name)}}.Start(t, "sleep", "3600")

	for range 7 { // more starts than systemd allows in ten seconds
		parent, err := Claim(ctx, host, name, InSlice("batch.slice"))
		must.NoError(t, err)
		must.Eq(t, "/batch.slice/corral-"+name+".service/"+name, parent.String())
		must.NotEq(t, "", parent.Dir("memory"))
		must.NoError(t, Release(ctx, host, name))
	}
	must.Eq(t, "loaded", testsystemd.Systemctl(t, "show", "--value", "--property=LoadState", unitName(name)))
	must.NoError(t, Release(ctx, host, name))

	_, err := Claim(ctx, host, name, InSlice("other.slice"))
	must.ErrorIs(t, err, ErrRefused)
	must.ErrorContains(t, err, "from batch.slice to other.slice")

	other.Stop(t)
	parent, err := Claim(ctx, host, name, InSlice("other.slice"))
	must.NoError(t, err)
	must.StrHasPrefix(t, "/other.slice/", parent.String())
}

func TestSystemdIsolateSparesTasks(t *testing.T) {
	testsystemd.Require(t)
	ctx, host, name := testenv.Context(t), testcg.Host(t), testenv.Name()
	t.Cleanup(func() { must.NoError(t, Release(ctx, host, name)) })
	driver := testsystemd.Place{}.Start(t, testenv.Command("driver", "unit", name)...)
	r := nthReport(t, driver, 0)
	unwanted := testsystemd.Place{}.Start(t, "sleep", "3600")

	target := testenv.Name() + ".target"
	testsystemd.WriteUnit(t, target, "[Unit]\nAllowIsolate=yes\nRequires=payload.service "+driver.Name+"\n")
	testsystemd.Systemctl(t, "isolate", target)
	defer testsystemd.Systemctl(t, "stop", target)
	testenv.Eventually(t, "the other unit to stop", func() bool {
		return testsystemd.Systemctl(t, "show", "--value", "--property=ActiveState", unwanted.Name) == "inactive"
	})
	must.Eq(t, "active", testsystemd.Systemctl(t, "is-active", unitName(name)))
	r.mustHold(t, true)
}

func TestSystemdSliceNames(t *testing.T) {
	testsystemd.Require(t)
	ctx, host := testenv.Context(t), testcg.Host(t)
	for slice, dir := range map[string]string{
		`my\x2djobs.slice`: `/my\x2djobs.slice/`,
		"a:b-c.slice":      "/a:b.slice/a:b-c.slice/",
		"cpu.slice":        "/_cpu.slice/", // systemd keeps it apart from the control files
		"-.slice":          "/",
	} {
		name := testenv.Name()
		parent, err := Claim(ctx, host, name, InSlice(slice))
		must.NoError(t, err)
		must.Eq(t, dir+unitName(name)+"/"+name, parent.String())
		must.NoError(t, Release(ctx, host, name))
	}
}

func TestSystemdLeavesForeignUnits(t *testing.T) {
	testsystemd.Require(t)
	ctx, host, name := testenv.Context(t), testcg.Host(t), testenv.Name()
	testsystemd.WriteUnit(t, unitName(name), "[Service]\nExecStart=sleep 3600\n")
	testsystemd.Systemctl(t, "start", unitName(name))
	defer testsystemd.Systemctl(t, "stop", unitName(name))

	_, err := Claim(ctx, host, name)
	must.ErrorIs(t, err, fs.ErrExist)
	must.ErrorIs(t, Release(ctx, host, name), fs.ErrExist)
	must.NotEq(t, "", read(t, mount, "system.slice", unitName(name), "cgroup.procs"))

	_, err = Claim(ctx, host, testenv.Name(), InSlice("-bad-.slice"))
	must.ErrorIs(t, err, ErrRefused)
}

func TestSystemdUserManager(t *testing.T) {
	const manager = "/user.slice/user-1000.slice/user@1000.service/"
	login := testsystemd.Place{User: true, Shell: true}
	name := testenv.Name()
	r := lastWords(t, login, "unit", name)
	must.True(t, r.Is["no manager"], must.Sprint(r.Err))

	testsystemd.StartUserManager(t)
	r = lastWords(t, testsystemd.Place{User: true}, "unit", name)
	must.True(t, r.Is["not delegated"], must.Sprint(r.Err))
	must.StrContains(t, r.Err, "Delegate=yes")

	// From a login shell the driver has to be moved inside the manager.
	first := nthReport(t, login.Start(t, testenv.Command("driver", "unit", name)...), 0)
	must.StrHasPrefix(t, manager, first.Self)
	must.StrHasPrefix(t, manager, first.Parent)

	testsystemd.Systemctl(t, "daemon-reload")
	testsystemd.UserSystemctl(t, "daemon-reload")
	service := testsystemd.Place{UserManager: true}.Start(t, testenv.Command("driver", "unit", name)...)
	second := nthReport(t, service, 0)
	must.StrHasSuffix(t, service.Name, second.Self)
	must.True(t, second.Found)
	first.mustHold(t, false)

	must.Eq(t, "", lastWords(t, login, "release", name).Err)
	must.DirNotExists(t, path.Join(mount, path.Dir(first.Parent)))
}

// This is about cgroupslib's own Claim, which knows nothing of systemd.
func TestSystemdReloadKeepsLimits(t *testing.T) {
	testsystemd.Require(t)
	ctx, host := testenv.Context(t), testcg.Host(t)
	delegate := []string{"Delegate=yes"}
	var delegated []*testsystemd.Unit
	var all, undelegated []report
	for _, c := range []struct {
		name     string
		place    testsystemd.Place
		fallBack bool
	}{
		{"plain service", testsystemd.Place{}, true},
		{"shared scope", testsystemd.Place{Shell: true}, true},
		{"delegated to root", testsystemd.Place{Properties: delegate}, false},
		{"delegated to a user", testsystemd.Place{User: true, Properties: delegate}, false},
		// This one has cpu and cpuset only because its siblings do.
		{"plain service beside those", testsystemd.Place{}, false},
	} {
		name := testenv.Name()
		if c.fallBack {
			t.Cleanup(func() {
				parent, err := host.Claim(ctx, name, cgroupslib.Under("/"))
				must.NoError(t, err)
				must.NoError(t, parent.Remove(ctx))
			})
		}
		u := c.place.Start(t, testenv.Command("driver", "here", name)...)
		r := nthReport(t, u, 0)
		must.Eq(t, c.fallBack, r.FellBack, must.Sprint(c.name))
		if !c.fallBack {
			must.Eq(t, "/system.slice/"+u.Name+"/"+name, r.Parent)
		}
		if all = append(all, r); c.place.Properties != nil {
			delegated = append(delegated, u)
		} else {
			undelegated = append(undelegated, r)
		}
	}
	reload := func(reports []report) {
		testsystemd.Systemctl(t, "daemon-reload")
		testsystemd.Systemctl(t, "is-active", "payload.service") // answered once the reload has taken effect
		for _, r := range reports {
			r.mustHold(t, true)
		}
	}
	reload(all)
	for _, u := range delegated {
		u.Stop(t)
	}
	reload(undelegated)

	r := lastWords(t, testsystemd.Place{User: true, Shell: true}, "here", testenv.Name())
	must.True(t, r.Is["not delegated"], must.Sprint(r.Err))
}

func TestSystemdDocumentedUnitFile(t *testing.T) {
	testsystemd.Require(t)
	place := testsystemd.Place{Properties: testsystemd.DocumentedUnit(t, "../../docs/systemd.md", "The unit file")}
	must.SliceContains(t, place.Properties, "Delegate=yes")

	driver := place.Start(t, testenv.Command("driver", "here", testenv.Name())...)
	first := nthReport(t, driver, 0)
	driver.Restart(t)
	second := nthReport(t, driver, 1)
	must.False(t, second.Found)
	must.Eq(t, first.Task, second.Task)
	second.mustHold(t, true)

	// The page warns against this.
	place.Properties = []string{"Delegate=yes", "KillMode=process", "RemainAfterExit=yes", "SuccessExitStatus=219"}
	driver = place.Start(t, testenv.Command("driver", "here", testenv.Name())...)
	kept, err := testcg.Host(t).Open(nthReport(t, driver, 0).Task)
	must.NoError(t, err)
	defer func() { must.NoError(t, kept.Kill(testenv.Context(t))) }()
	driver.Restart(t)
	testenv.Eventually(t, "the restart to fail with 219/CGROUP", func() bool {
		return testsystemd.Systemctl(t, "show", "--value", "--property=ExecMainStatus", driver.Name) == "219"
	})
}
