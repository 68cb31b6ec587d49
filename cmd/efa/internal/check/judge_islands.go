package check

import (
	"cmp"
	"fmt"
	"slices"
)

// mostIslands is how many of the largest components the others are tried against.
const mostIslands = 8

// component is a set of cards that traffic has connected. A healthy job has one for each position.
// Once a trial between two has failed, retests join all that can be joined. What stays apart is a
// card that reaches nobody, or an island.
type component struct {
	cards []*card // in order of rank
	ranks int
	place int // in plan.components, which has the largest first
	// failures weighs the failed retests with each of the largest components.
	failures [mostIslands]int
	// island means that it has several cards, and has failed with another such component.
	island bool
}

func (x *component) single() bool { return len(x.cards) == 1 }

// crosses reports whether t failed between two components.
func (t *trial) crosses() bool { return t.cards[0].component != t.cards[1].component && t.failed() }

// disjointSets is union-find over the numbers below its length.
type disjointSets []int

func newDisjointSets(n int) disjointSets {
	sets := make(disjointSets, n)
	for i := range sets {
		sets[i] = i
	}
	return sets
}

func (s disjointSets) find(i int) int {
	for s[i] != i {
		s[i] = s[s[i]]
		i = s[i]
	}
	return i
}

func (s disjointSets) join(i, j int) { s[s.find(i)] = s.find(j) }

func (p *plan) findComponents() {
	cards, ranks := newDisjointSets(len(p.usable)), newDisjointSets(len(p.members))
	for _, t := range p.trials {
		if t.complete() {
			cards.join(t.cards[0].index, t.cards[1].index)
			ranks.join(t.cards[0].id.Rank, t.cards[1].id.Rank)
		}
	}
	p.components = nil
	for _, group := range groupBy(p.usable, func(c *card) int { return cards.find(c.index) }) {
		p.components = append(p.components, &component{cards: group, ranks: len(ranksOf(group))})
	}
	slices.SortStableFunc(p.components, largerFirst)
	p.split = false
	for i, x := range p.components {
		x.place = i
		for _, c := range x.cards {
			c.component = x
		}
		if !x.single() && ranks.find(x.cards[0].id.Rank) != ranks.find(p.components[0].cards[0].id.Rank) {
			p.split = true // no traffic has shown that these ranks reach the others
		}
	}
	for _, t := range p.trials {
		if t.crosses() {
			p.split = true
			weighCrossing(t)
		}
	}
}

func largerFirst(a, b *component) int { return cmp.Or(b.ranks-a.ranks, len(b.cards)-len(a.cards)) }

func weighCrossing(t *trial) {
	for _, c := range t.cards {
		own, other := c.component, t.partner(c).component
		own.island = own.island || !own.single() && !other.single()
		switch {
		case other.place >= mostIslands:
		case !t.retest:
		case own.single() && t.partnerWasKnownGood(c):
			own.failures[other.place] += 2
		default:
			own.failures[other.place]++
		}
	}
}

// untried returns the larger components that x may yet be found to reach.
func (p *plan) untried(x *component) (larger []*component) {
	for _, y := range p.components[:min(x.place, mostIslands)] {
		if !y.single() && x.failures[y.place] < proof {
			larger = append(larger, y)
		}
	}
	return larger
}

// isCutOff reports whether x has been shown to reach none of the larger components, and is at fault
// for that. Several cards are only if the largest component holds most of the job.
func (p *plan) isCutOff(x *component) bool {
	if len(p.first.ranks) > 1 && p.components[0].ranks == 1 { // the largest may be the one that is cut off
		return false
	}
	if x.failures[0] < proof || p.components[0].single() || len(p.untried(x)) > 0 {
		return false
	}
	return x.single() || p.isMajority(p.components[0])
}

func (p *plan) isMajority(x *component) bool {
	return x.place == 0 && 2*x.ranks > p.hosts && (len(p.components) == 1 || largerFirst(x, p.components[1]) < 0)
}

// hopeless reports whether retests have found no path between any two ranks. More would only wait
// for more time-outs.
func (p *plan) hopeless() bool {
	return p.hosts > 1 && p.components[0].ranks == 1 && p.round >= p.first.rounds+strayTries
}

// islands returns the ranks of each island, or none unless that tells some ranks from others.
func (p *plan) islands() [][]int {
	islands := [][]int{}
	listed := map[string]bool{}
	for _, x := range p.components {
		if !x.island {
			continue
		}
		ranks := ranksOf(x.cards)
		if key := fmt.Sprint(ranks); !listed[key] {
			listed[key] = true
			islands = append(islands, ranks)
		}
	}
	if len(islands) < 2 {
		return islands[:0]
	}
	return islands
}
