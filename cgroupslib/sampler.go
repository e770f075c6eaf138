package cgroupslib

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Stats takes one sample. To sample again and again, a [Sampler] is cheaper.
func (g *Group) Stats() (Stats, error) {
	s, err := g.Sampler()
	if err != nil {
		return Stats{}, err
	}
	defer s.Close()
	return s.Sample()
}

// Sampler keeps a group's files open: up to 14 descriptors. It does not keep the
// group from being removed. It is safe for concurrent use.
type Sampler struct {
	mu    sync.Mutex
	group *cgfs.Group // nil once closed
	files []openSource
	// memory is open if OOM kills have to be summed over its descendants.
	memory *cgfs.Handle
	stats  Stats // here, because a local one would be allocated at each call
	buf    []byte
	disks  diskStack
}

type openSource struct {
	*source
	node cgfs.Node
	cgfs.File
}

// Sampler opens the files of the controllers that the group has now.
func (g *Group) Sampler() (*Sampler, error) {
	s := &Sampler{group: g.seam(), files: make([]openSource, 0, len(sourcesV2)), buf: make([]byte, 0, 2048)}
	_, err := g.seam().Primary()
	for i, nodes := 0, g.seam().Nodes(); err == nil && i < len(nodes); i++ {
		if !nodes[i].Shared {
			err = s.open(nodes[i])
		}
	}
	if err != nil {
		s.Close()
		return nil, g.seam().Wrap("sample", err)
	}
	return s, nil
}

func (s *Sampler) open(n cgfs.Node) error {
	sources := sourcesV2
	if !n.V2() {
		if sources = sourcesV1; n.Hierarchy.Controllers&^(cgfs.Freezer|cgfs.Devices|cgfs.HugeTLB|cgfs.Cpuset) == 0 && len(s.group.Nodes()) > 1 {
			return nil
		}
	}
	h, err := n.Open()
	if err != nil {
		return err
	}
	if n.Hierarchy.Controllers&cgfs.Memory != 0 && !h.CountsSubtree() {
		s.memory = h
	} else {
		defer h.Close()
	}
	// A controller that is not passed on has no files, so there is no need to ask.
	lacking := false
	for i := range sources {
		src := &sources[i]
		if src.controller&n.Hierarchy.Controllers == 0 {
			continue
		}
		f, err := h.Raw.Open(src.file)
		switch {
		case err == nil:
			s.files = append(s.files, openSource{src, n, f})
		case !errors.Is(err, fs.ErrNotExist):
			return h.Explain("open", src.file, err)
		default:
			lacking = true
		}
	}
	if lacking && !h.Raw.Alive() {
		return ErrGone
	}
	return nil
}

// Sample takes one sample. It allocates nothing, except on v1 for a group that
// has children, and when the group starts to use another disk.
// Once the group is removed, the error is [ErrGone].
func (s *Sampler) Sample() (Stats, error) {
	if s == nil {
		return Stats{}, errSamplerClosed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.group == nil {
		return Stats{}, errSamplerClosed
	}
	if err := s.read(); err != nil {
		return Stats{}, s.group.Wrap("sample", err)
	}
	return s.stats, nil
}

var errSamplerClosed = fmt.Errorf("sample cgroup: %w", fs.ErrClosed)

func (s *Sampler) read() error {
	s.stats = Stats{Time: time.Now()}
	if len(s.files) == 0 {
		return s.group.Exists()
	}
	for i := 0; i < len(s.files); i++ {
		f := s.files[i]
		var err error
		if s.buf, err = f.ReadAll(s.buf); err == nil {
			if f.controller != cgfs.IO {
				f.parse(s.buf, &s.stats)
			} else if err := s.disks.parse(f.source, s.buf, &s.stats); err != nil {
				return err
			}
			continue
		}
		if err := f.explain(err); err != nil {
			return err
		}
		if errors.Is(err, syscall.ENODEV) { // it never comes back
			f.Close()
			s.files = slices.Delete(s.files, i, i+1)
			i--
		}
	}
	if s.memory == nil || !s.stats.Memory.OOMKills.Valid {
		return nil
	}
	// On v1 each cgroup counts only its own victims.
	if children, err := s.memory.Children(); len(children) == 0 {
		return err
	}
	kills, err := s.memory.OOMKills()
	s.stats.Memory.OOMKills.Value = kills
	return err
}

// explain returns nil if a failed read means only that the figures are absent:
// pressure is switched off, or the controller was taken away.
func (f openSource) explain(failure error) error {
	if errors.Is(failure, syscall.EOPNOTSUPP) {
		return nil
	}
	return f.node.Do(func(h *cgfs.Handle) error {
		err := h.Explain("read", f.file, failure)
		if errors.Is(err, syscall.ENODEV) {
			return nil
		}
		return err
	})
}

// Close releases the sampler's descriptors. It may be called again.
func (s *Sampler) Close() error {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.files {
		f.Close()
	}
	if s.memory != nil {
		s.memory.Close()
	}
	s.group, s.files, s.memory = nil, nil, nil
	return nil
}

// Stream yields a sample at once, and then at every interval; a slow loop skips
// samples. It ends silently when ctx does, and otherwise with an error, which is
// [ErrGone] if the group was removed. It starts no goroutine.
func (g *Group) Stream(ctx context.Context, interval time.Duration) iter.Seq2[Stats, error] {
	return func(yield func(Stats, error) bool) {
		if err := errs.NeedContext(ctx); err != nil {
			yield(Stats{}, g.seam().Wrap("sample", err))
			return
		}
		if interval <= 0 {
			yield(Stats{}, g.seam().Wrap("sample", errs.Invalidf("the interval is %v: want more than 0", interval)))
			return
		}
		s, err := g.Sampler()
		if err != nil {
			yield(Stats{}, err)
			return
		}
		defer s.Close()
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for ctx.Err() == nil {
			if stats, err := s.Sample(); !yield(stats, err) || err != nil {
				return
			}
			select {
			case <-ticker.C:
			case <-ctx.Done():
			}
		}
	}
}
