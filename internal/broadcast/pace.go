package broadcast

import "time"

// pace is how fast the first member reads. The root always has more, so it cannot tell a
// slow first member from a slow network. So it moves that member to the tail, once in a long
// pass, and again whenever the pace falls. There a parent can judge it, and a healthy one
// loses nothing.
type pace struct {
	edge EdgeID
	// got is its latest credit. The first shows no pace, as its reads queued behind those
	// of the member before it.
	got  int
	warm bool
	// took is the time that it needed for its pieces, and owed the time since its last credit.
	took, owed time.Duration
	pieces     int
	// debt is the time by which it has lately fallen behind two thirds of its usual speed.
	debt time.Duration
}

// measure judges the first member by the time since the last Step.
func (r *Root) measure(elapsed time.Duration) {
	p := &r.pace
	c := &r.child
	if p.edge != c.ID {
		*p = pace{edge: c.ID}
		r.pass.usual = r.pass.whole
	}
	if !c.served {
		return
	}
	if c.credit.Held {
		p.debt = 0
	} else if c.announced-c.credit.Got >= r.shape.Lead()/4 {
		p.owed += elapsed
		p.debt += elapsed
	}
	gained := c.credit.Got - max(p.got, c.from)
	if gained == 0 {
		return
	}
	p.got = c.credit.Got
	r.progress = max(r.progress, min(p.got, r.shape.Pieces))
	r.pass.breaks = 0
	clear(r.pass.tried)

	allowed := p.debt
	if p.pieces > 0 {
		allowed = time.Duration(1.5 * float64(p.took) * float64(gained) / float64(p.pieces))
	}
	p.debt = max(p.debt-allowed, 0)
	if p.warm {
		p.took += p.owed
		p.pieces += gained
		r.pass.whole = max(r.shape.whole(p.took, p.pieces), 1)
	} else {
		r.pass.guess = max(r.shape.whole(p.owed, gained), 1)
	}
	p.warm = true
	p.owed = 0
}

func (r *Root) tryAnotherFirst() {
	p := &r.pass
	if r.chain.source != r.self || r.chain.length < 2 || r.chain.first().edge != r.pace.edge {
		return
	}
	worthTrying := !p.gathering && p.whole > 2*leastPatience
	switch {
	case worthTrying && p.untried:
	case worthTrying && p.usual > 0 && p.whole > p.usual*3/2 && r.pace.took > leastPatience:
	case r.pace.debt > r.child.patience(p.whole) && !p.tried[r.chain.first().next]:
		p.tried[r.chain.first()] = true
	default:
		return
	}
	p.untried = false
	r.chain.moveToTail(r.chain.first())
}
