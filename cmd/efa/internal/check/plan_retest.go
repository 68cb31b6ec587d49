package check

import (
	"cmp"
	"math"
	"slices"
)

const (
	// maxTries bounds the retests of one card.
	maxTries = 12
	// strayTries is how many other cards that reach nobody one of them is tried with.
	strayTries = 3
	// lookAhead is how many of a pool's cards are weighed as a partner. It is over two hosts' worth.
	lookAhead = 80
)

// matching is a round in the making.
type matching struct {
	*plan
	busy  []bool // by card.index
	pairs [][2]*card
}

// retests plans a round from what assess has found.
func (p *plan) retests() [][2]*card {
	m := &matching{plan: p, busy: make([]bool, len(p.usable))}
	for _, c := range p.usable {
		m.busy[c.index] = p.isLost(c)
	}
	if p.split && !p.hopeless() {
		m.joinComponents()
		m.pairStrays()
	}
	m.retestDoubtful()
	return m.pairs
}

func (m *matching) add(a, b *card) {
	m.busy[a.index] = true
	m.busy[b.index] = true
	m.pairs = append(m.pairs, [2]*card{a, b})
}

// pool is the cards from which partners are taken, the most trusted first.
type pool []*card

// distrust is 0 for a card that is known to be good.
func distrust(c *card) int {
	switch {
	case c.knownGood():
		return 0
	case c.cleared && !c.convicted:
		return 1 + c.doubts
	}
	return 2*maxTries + c.doubts
}

func newPool(cards []*card) *pool {
	sorted := pool(slices.Clone(cards))
	slices.SortStableFunc(sorted, func(a, b *card) int { return distrust(a) - distrust(b) })
	return &sorted
}

// partner returns the best free card of from that fits, or nil. It prefers one on another host,
// so that the network is tested, and then one that is trusted and that c has seldom met.
func (m *matching) partner(c *card, from *pool, fits func(*card) bool) (best *card) {
	if from == nil {
		return nil
	}
	m.dropBusy(from)
	least := math.MaxInt
	for _, other := range (*from)[:min(len(*from), lookAhead)] {
		if other == c || !fits(other) {
			continue
		}
		cost := 2*distrust(other) + c.meetings(other)
		if m.members[other.id.Rank].Host == m.members[c.id.Rank].Host {
			cost++
		}
		if other.id.Rank == c.id.Rank {
			cost += maxTries
		}
		if cost < least {
			best, least = other, cost
		}
		if cost == 0 {
			break
		}
	}
	return best
}

// dropBusy leaves only free cards in the part of a pool that partner looks at.
func (m *matching) dropBusy(from *pool) {
	cards := *from
	for {
		head := min(len(cards), lookAhead)
		kept := head
		for _, c := range slices.Backward(cards[:head]) {
			if !m.busy[c.index] {
				kept--
				cards[kept] = c
			}
		}
		if kept == 0 {
			*from = cards
			return
		}
		cards = cards[kept:]
	}
}

func (c *card) meetings(other *card) (n int) {
	for _, t := range c.trials {
		if t.partner(c) == other {
			n++
		}
	}
	return n
}

func anyCard(*card) bool { return true }

// joinComponents tries a few cards of each component against a larger one.
func (m *matching) joinComponents() {
	pools := make([]*pool, len(m.components))
	for i, x := range m.components {
		pools[i] = newPool(x.cards)
	}
	for i, x := range m.components {
		for _, larger := range m.untried(x) {
			for range proof - x.failures[larger.place] {
				m.dropBusy(pools[i])
				if len(*pools[i]) == 0 {
					break
				}
				c := slices.MinFunc((*pools[i])[:min(len(*pools[i]), lookAhead)], func(a, b *card) int { return a.tries - b.tries })
				if other := m.partner(c, pools[larger.place], anyCard); other != nil {
					m.add(c, other)
				}
			}
		}
	}
}

// pairStrays tries the cards that have reached nobody with their neighbours, as they may be of one island.
func (m *matching) pairStrays() {
	var strays pool
	for _, x := range m.components {
		c := x.cards[0]
		withStrays := 0
		for _, t := range c.trials {
			if t.retest && t.partner(c).component.single() {
				withStrays++
			}
		}
		if x.single() && c.everBad && withStrays < strayTries {
			strays = append(strays, c)
		}
	}
	for _, c := range slices.Clone(strays) {
		if m.busy[c.index] {
			continue
		}
		m.dropBusy(&strays)
		near := strays[:min(len(strays), lookAhead)]
		if at := slices.IndexFunc(near, func(other *card) bool { return other != c && c.meetings(other) == 0 }); at >= 0 {
			m.add(c, near[at])
		}
	}
}

func (c *card) doubtful() bool {
	return !c.convicted && c.tries < maxTries && (!c.cleared || c.doubts > 0 && !c.knownGood())
}

// retestDoubtful gives the cards that are known to be good to the most doubtful ones. The others
// meet the most trusted that are left, and so become known to be good in their turn.
func (m *matching) retestDoubtful() {
	var doubtful []*card
	for _, c := range m.usable {
		if c.doubtful() && !slices.ContainsFunc(c.trials, func(t *trial) bool { return c.component.single() && t.crosses() }) {
			doubtful = append(doubtful, c)
		}
	}
	if len(doubtful) == 0 {
		return
	}
	if len(m.usable) == 1 {
		if c := doubtful[0]; c.cleared && !m.busy[c.index] {
			m.add(c, c)
		}
		return
	}
	pools := m.referencePools()
	match := func(c *card, fits func(*card) bool) {
		if m.busy[c.index] {
			return
		}
		fastEnough := func(other *card) bool { return fits(other) && !m.belowPercent(other.reference, c.reference) }
		other := cmp.Or(
			m.partner(c, pools[poolKey{m.reach(c), c.kind}], fastEnough),
			m.partner(c, pools[poolKey{m.reach(c), nil}], fastEnough))
		if other != nil {
			m.add(c, other)
		}
	}
	slices.SortStableFunc(doubtful, func(a, b *card) int { return distrust(b) - distrust(a) })
	for _, c := range doubtful {
		match(c, (*card).knownGood)
	}
	for _, c := range doubtful {
		if !c.cleared {
			match(c, anyCard)
		}
	}
	for _, c := range slices.Backward(doubtful) {
		match(c, anyCard)
	}
}

// poolKey has a nil kind for the pool of all kinds.
type poolKey struct {
	reach *component
	kind  *kind
}

// reach is the component in which c's partners are sought. Unless the job is split, all count as the largest.
func (m *matching) reach(c *card) *component {
	if m.split && !c.component.single() {
		return c.component
	}
	return m.components[0]
}

func (m *matching) referencePools() map[poolKey]*pool {
	references := slices.DeleteFunc(slices.Clone(m.usable), func(c *card) bool { return !c.cleared || c.convicted })
	pools := map[poolKey]*pool{}
	for _, cards := range groupBy(references, m.reach) {
		pools[poolKey{m.reach(cards[0]), nil}] = newPool(cards)
		for _, alike := range groupBy(cards, func(c *card) *kind { return c.kind }) {
			pools[poolKey{m.reach(cards[0]), alike[0].kind}] = newPool(alike)
		}
	}
	return pools
}
