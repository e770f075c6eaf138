package cgfs

// KeepOpen calls f with the group, whose primary node stays open meanwhile, so that a
// series of calls need not look it up each time. Unlike [Group.Hold] it takes no lock.
func (g *Group) KeepOpen(f func(*Group) error) error {
	h, err := g.openPrimary()
	if err != nil {
		return err
	}
	defer h.Close()
	return f(g.holding(h))
}

// Do is [Node.Do] for one of the group's nodes, which the group may have open already.
func (g *Group) Do(n Node, f func(*Handle) error) error { return g.do(n, f) }
