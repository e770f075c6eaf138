package cgfs

import (
	"encoding/binary"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"
)

// One inotify descriptor serves the whole process, since a user gets only 128.
// It waits in the runtime's poller, and exists only while someone subscribes.
var inotify struct {
	sync.Mutex
	current *notifier
}

type notifier struct {
	fd   int
	file *os.File
	done chan struct{}
	// subs is by watch descriptor, then by the name within the watched
	// directory, which is "" for a watched file.
	subs map[int32]map[string]map[*func()]struct{}
}

func (d *kernelDir) OnChange(file string, wake func()) (stop func(), err error) {
	// Removal wakes nothing on a cgroup's own files, only on its parent.
	stopRemoval, err := subscribe(path.Dir(d.path), unix.IN_DELETE, path.Base(d.path), wake)
	if err != nil || file == "" {
		return stopRemoval, err
	}
	stopChange, err := subscribe(d.path+"/"+file, unix.IN_MODIFY, "", wake)
	if err != nil {
		stopRemoval()
		return nil, err
	}
	return func() {
		stopChange()
		stopRemoval()
	}, nil
}

func subscribe(target string, mask uint32, name string, wake func()) (stop func(), err error) {
	inotify.Lock()
	defer inotify.Unlock()
	n := inotify.current
	if n == nil {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		if err != nil {
			return nil, os.NewSyscallError("inotify_init1 (see fs.inotify.max_user_instances)", err)
		}
		n = &notifier{fd: fd, done: make(chan struct{}), subs: map[int32]map[string]map[*func()]struct{}{}}
	}
	added, err := unix.InotifyAddWatch(n.fd, target, mask)
	if err != nil {
		if inotify.current == nil {
			unix.Close(n.fd)
		}
		return nil, os.NewSyscallError("inotify_add_watch", err)
	}
	if inotify.current == nil {
		inotify.current, n.file = n, os.NewFile(uintptr(n.fd), "inotify")
		go n.run()
	}
	wd := int32(added)
	if n.subs[wd] == nil {
		n.subs[wd] = map[string]map[*func()]struct{}{}
	}
	if n.subs[wd][name] == nil {
		n.subs[wd][name] = map[*func()]struct{}{}
	}
	n.subs[wd][name][&wake] = struct{}{}
	return sync.OnceFunc(func() { n.unsubscribe(wd, name, &wake) }), nil
}

func (n *notifier) unsubscribe(wd int32, name string, wake *func()) {
	inotify.Lock()
	if delete(n.subs[wd][name], wake); len(n.subs[wd][name]) == 0 {
		delete(n.subs[wd], name)
	}
	if len(n.subs[wd]) == 0 {
		delete(n.subs, wd)
		// A watch on a removed cgroup lingers on most kernels; on the rest this fails.
		_, _ = unix.InotifyRmWatch(n.fd, uint32(wd))
	}
	last := len(n.subs) == 0
	if last {
		inotify.current = nil
	}
	inotify.Unlock()
	if last {
		n.file.Close()
		<-n.done
	}
}

func (n *notifier) run() {
	defer close(n.done)
	buf := make([]byte, 16<<10)
	for {
		size, err := n.file.Read(buf)
		if err != nil {
			return // closed: a read into a buffer this large has no other way to fail
		}
		inotify.Lock()
		for rest := buf[:size]; len(rest) >= unix.SizeofInotifyEvent; {
			wd, mask := int32(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			name, _ := Cut(rest[unix.SizeofInotifyEvent:end], 0)
			n.dispatch(wd, mask, name)
			rest = rest[end:]
		}
		inotify.Unlock()
	}
}

func (n *notifier) dispatch(wd int32, mask uint32, name []byte) {
	if mask&unix.IN_Q_OVERFLOW == 0 {
		for wake := range n.subs[wd][string(name)] {
			(*wake)()
		}
		return
	}
	// Events were lost, so everyone has to look.
	for _, byName := range n.subs {
		for _, wakes := range byName {
			for wake := range wakes {
				(*wake)()
			}
		}
	}
}
