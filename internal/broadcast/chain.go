package broadcast

// member is the root's record of a rank.
type member struct {
	rank   int
	came   bool
	status Status
	// failure is why it went without.
	failure error
	// gone means that it has failed or left, and serves nobody.
	gone bool

	// In the chain, prev serves it by edge. The chain's source has no prev.
	prev, next *member
	edge       EdgeID
	// breaks counts its edges that broke in this pass, and complaints the children that it found slow.
	breaks, complaints int

	changed bool
}

// chain is the order in which pieces flow. It keeps a list of the members whose place has
// changed, so that a change costs the same however long the chain is.
type chain struct {
	// source is the root, or the last member to have got all the pieces.
	source, tail *member
	// length does not count the source.
	length   int
	lastEdge EdgeID
	changed  []*member
}

func (c *chain) first() *member { return c.source.next }

func (c *chain) touch(m *member) {
	if !m.changed {
		m.changed = true
		c.changed = append(c.changed, m)
	}
}

// connect makes a new edge, or with a nil child ends the chain at parent.
func (c *chain) connect(parent, child *member) {
	parent.next = child
	c.touch(parent)
	if child == nil {
		c.tail = parent
		return
	}
	c.lastEdge++
	child.edge = c.lastEdge
	child.prev = parent
	c.touch(child)
}

func (c *chain) remove(m *member) {
	c.connect(m.prev, m.next)
	m.prev = nil
	m.next = nil
	c.length--
	c.touch(m)
}

func (c *chain) moveToTail(m *member) {
	c.remove(m)
	c.connect(c.tail, m)
	c.connect(m, nil)
	c.length++
}

// arrange makes the chain of members, which include those that it has, and keeps the edges
// that stay the same.
func (c *chain) arrange(members []*member) {
	parent := c.source
	for _, m := range members {
		if parent.next != m {
			c.connect(parent, m)
		}
		parent = m
	}
	if parent.next != nil {
		c.connect(parent, nil)
	}
	c.tail = parent
	c.length = len(members)
}

// advance makes the first member the source, and lets the old source go.
func (c *chain) advance() {
	first := c.first()
	c.source.next = nil
	c.touch(c.source)
	c.source = first
	first.prev = nil
	c.length--
}

// replaceSource has m serve the first member, and lets the old source go.
func (c *chain) replaceSource(m *member) {
	first := c.first()
	c.source.next = nil
	c.touch(c.source)
	c.source = m
	c.connect(m, first)
}

// order returns m's place.
func (c *chain) order(m *member) Order {
	var o Order
	if m.prev != nil {
		o.Parent = Edge{ID: m.edge, Peer: m.prev.rank}
	}
	if m.next != nil {
		o.Child = Edge{ID: m.next.edge, Peer: m.next.rank}
	}
	return o
}
