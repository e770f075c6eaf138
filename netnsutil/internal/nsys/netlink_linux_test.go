package nsys

import (
	"strconv"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func packet(kind, flags uint16, data []byte) []byte {
	req := nl.NewNetlinkRequest(int(kind), int(flags))
	req.AddRawData(data)
	return req.Serialize()
}

func TestAnswerEndsAsTheKernelSays(t *testing.T) {
	code := func(errno unix.Errno) []byte { return native.AppendUint32(nil, -uint32(errno)) }
	for name, c := range map[string]struct {
		packet   []byte
		complete bool
		err      error
	}{
		"part":        {packet: packet(unix.RTM_NEWLINK, unix.NLM_F_MULTI, linkMessage(2, 0))},
		"done":        {packet: packet(unix.NLMSG_DONE, 0, code(0)), complete: true},
		"accepted":    {packet: packet(unix.NLMSG_ERROR, 0, code(0)), complete: true},
		"refused":     {packet: packet(unix.NLMSG_ERROR, 0, code(unix.ENODEV)), err: unix.ENODEV},
		"failed dump": {packet: packet(unix.NLMSG_DONE, 0, code(unix.EMSGSIZE)), err: unix.EMSGSIZE},
		"torn dump":   {packet: packet(unix.NLMSG_DONE, unix.NLM_F_DUMP_INTR, code(0)), err: errDumpTorn},
		"no code":     {packet: packet(unix.NLMSG_ERROR, 0, nil), err: errMalformed},
		"cut short":   {packet: packet(unix.NLMSG_DONE, 0, code(0))[:unix.SizeofNlMsghdr], err: errMalformed},
	} {
		var a answer
		must.EqOp(t, c.err, a.add(c.packet), must.Sprint(name))
		must.Eq(t, c.complete, a.complete, must.Sprint(name))
	}
}

// Sixty links take several packets.
func TestLinksAreListedAsByPackageNetlink(t *testing.T) {
	ns := newNamespace(t, begin(t))
	for i := range 30 {
		addVeth(t, ns, "v"+strconv.Itoa(i), 0)
	}
	var ours []link
	var theirs []netlink.Link
	must.NoError(t, inside(ns.fd, func() (err error) {
		if ours, err = listLinks(t.Context()); err == nil {
			theirs, err = netlink.LinkList()
		}
		return err
	}))
	must.Len(t, len(theirs)-1, ours)
	for _, l := range theirs {
		if l.Type() == "veth" {
			must.SliceContainsOp(t, ours, link{int32(l.Attrs().Index), l.Attrs().Name, "veth"})
		}
	}
}

func FuzzLinkMessages(f *testing.F) {
	f.Add(int32(2), "eth0", "veth", packet(unix.RTM_NEWLINK, 0, appendAttr(linkMessage(2, 0), unix.IFLA_LINKINFO, []byte{9, 0, 1, 0})))
	f.Fuzz(func(t *testing.T, index int32, name, kind string, noise []byte) {
		var a answer
		_ = a.add(noise) // must not panic
		for _, msg := range append(a.messages, noise) {
			_, _ = parseLink(msg)
		}
		if len(name)+len(kind) > 1000 {
			return
		}
		nameAttr := nl.NewRtAttr(unix.IFLA_IFNAME, []byte(name)).Serialize()
		must.Eq(t, nameAttr, appendAttr(nil, unix.IFLA_IFNAME, []byte(name)))
		info := nl.NewRtAttr(unix.IFLA_LINKINFO|unix.NLA_F_NESTED, nil)
		info.AddRtAttr(unix.IFLA_INFO_SLAVE_KIND, []byte("bridge"))
		info.AddRtAttr(unix.IFLA_INFO_KIND, []byte(kind))
		l, err := parseLink(append(append(linkMessage(index, 0), nameAttr...), info.Serialize()...))
		must.NoError(t, err)
		must.EqOp(t, link{index, unix.ByteSliceToString([]byte(name)), unix.ByteSliceToString([]byte(kind))}, l)
	})
}
