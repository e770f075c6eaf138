package netnstest

import (
	"context"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/corral/corral/netnsutil/internal/nsys"
)

// A session is the system layer of a Store on a Host.
type session struct{ *Host }

func (session) Boot() string   { return "netnstest" }
func (session) Prepare() error { return nil }
func (session) Close()         {}

func (s session) Uptime() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.uptime()
}

func (s session) Names() ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(s.names)), maps.Keys(s.records)), nil
}

func (s session) Peek(name string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records[name], nil
}

func (s session) Lock(name string, create bool) (nsys.RecordFile, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.locked[name]:
		return nil, nsys.ErrBusy
	case !create && s.records[name] == nil:
		return nil, fs.ErrNotExist
	}
	s.locked[name] = true
	return recordFile{s, name}, nil
}

func (s session) Look(name string) (nsys.Entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ns := s.names[name]
	if ns == nil {
		return nsys.Entry{Kind: nsys.Absent}, nil
	}
	return nsys.Entry{Kind: nsys.Bound, Age: s.uptime() - ns.created, NS: ns}, nil
}

func (s session) New() (nsys.Namespace, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newNamespace(), nil
}

func (s session) Bind(name string, ns nsys.Namespace) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.failCreate[name]; err != nil {
		return err
	}
	return s.bind(name, ns.(*namespace))
}

func (s session) Unbind(name string, ns nsys.Namespace) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.failDelete[name]; err != nil || nsys.Namespace(s.names[name]) != ns {
		return err
	}
	return s.unbind(name)
}

type recordFile struct {
	session
	name string
}

func (s recordFile) Read() ([]byte, error) { return s.Peek(s.name) }

func (s recordFile) Write(data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records[s.name] = data
	if len(data) == 0 {
		delete(s.records, s.name)
	}
	return nil
}

func (s recordFile) Unlock() {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.locked, s.name)
}

// A fake namespace has one name.
type namespace struct {
	host      *Host
	inode     uint64
	created   time.Duration
	occupied  bool             // by SetInUse
	occupants map[*func()]bool // how to kill each process of a procstest.Host
	links     map[string]*link
}

func (n *namespace) ID() (nsys.ID, error) { return nsys.ID{Inode: n.inode, Cookie: n.inode}, nil }
func (*namespace) IsHost() (bool, error)  { return false, nil }
func (*namespace) Aliased() (bool, error) { return false, nil }
func (*namespace) Killable() error        { return nil }
func (*namespace) Close()                 {}

func (n *namespace) FreeLinks(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	n.host.mu.Lock()
	defer n.host.mu.Unlock()
	clear(n.links)
	return nil
}

func (n *namespace) Occupied() (bool, error) {
	n.host.mu.Lock()
	defer n.host.mu.Unlock()
	return n.occupied || len(n.occupants) > 0, nil
}

func (n *namespace) Kill(context.Context) error {
	n.killOccupants()
	return nil
}
