package check

import (
	"cmp"
	"fmt"
	"slices"
)

const (
	// floorShare is the part of its link rate under which a card is slow, whatever the others do.
	// When all 32 cards of a p5 run from host memory, each reaches only a sixth.
	floorShare = 20
	// Light traffic cannot fill a link, so the floor asks for no more requests a second than
	// these, for each one in flight and in all. They are a tenth of what real cards do.
	floorRequestsEach = 5_000
	floorRequests     = 100_000

	// designShare is the least part of its kind's best at which a slot can be slower by design.
	// A narrower or older PCIe link gives a half or a quarter.
	designShare = 5
)

// updateBest takes one of the first rounds. Retests do not count: a host's cards share its memory
// bandwidth, so they are faster when few of them run. The same holds where some have failed.
func (p *plan) updateBest(round []*trial) {
	running := make([]int, len(p.members))
	for _, t := range round {
		if !t.failed() {
			running[t.cards[0].id.Rank]++
			running[t.cards[1].id.Rank]++
		}
	}
	for _, t := range round {
		a, b := t.cards[0], t.cards[1]
		a.kind.best = max(a.kind.best, t.rate)
		b.kind.best = max(b.kind.best, t.rate)
		ran := min(running[a.id.Rank], running[b.id.Rank])
		if a.id.Rank == b.id.Rank {
			ran++ // an odd card sits out
		}
		if a.kind == b.kind && 4*ran >= 3*a.kind.mostOnARank {
			a.kind.bestLoaded = max(a.kind.bestLoaded, t.rate)
		}
	}
}

func (k *kind) reference() Rate { return cmp.Or(k.bestLoaded, k.best) }

func (k *kind) linkRate() Rate {
	const bytesPerGbit = 1e9 / 8
	return Rate(k.linkGbps * bytesPerGbit)
}

// floor is the user's --min-bandwidth, or else what follows from the link rate.
func (p *plan) floor(k *kind) Rate {
	if p.MinBandwidth > 0 || k.emulated {
		return p.MinBandwidth
	}
	requests := min(p.Depth*floorRequestsEach, floorRequests)
	return min(k.linkRate()/floorShare, Rate(p.Size)*Rate(requests))
}

func (p *plan) belowPercent(rate, reference Rate) bool {
	return 100*rate < Rate(p.MinPercent)*reference
}

// meets reports whether t was all that c should do.
func (p *plan) meets(c *card, t *trial) bool {
	return t.rate > 0 && t.rate >= p.floor(c.kind) && !p.belowPercent(t.rate, c.reference) &&
		(p.MaxRoundTrip == 0 || t.RoundTrip.P50 <= p.MaxRoundTrip)
}

// shortfall describes a trial that did not fail, and that c does not meet.
func (p *plan) shortfall(c *card, t *trial) *fault {
	speed := t.rate.String()
	sent, received := t.Ends[t.side(c)].Sent, t.Ends[1-t.side(c)].Sent
	if sent < received*3/4 {
		speed += " sending"
	} else if received < sent*3/4 {
		speed += " receiving"
	}
	switch floor := p.floor(c.kind); {
	case !t.complete():
		return &fault{Slow, fmt.Sprint("too slow to finish a round in ", p.roundLimit()), ""}
	case p.belowPercent(t.rate, c.reference) && c.reference > c.kind.reference():
		return &fault{Slow, fmt.Sprintf("%s, %d%% of the cards on slower links", speed, t.rate.percentOf(c.reference)), ""}
	case p.belowPercent(t.rate, c.reference):
		return &fault{Slow, fmt.Sprintf("%s, %d%% of the best", speed, t.rate.percentOf(c.reference)), ""}
	case t.rate < p.MinBandwidth:
		return &fault{Slow, fmt.Sprintf("%s, under the %v asked for", speed, floor), ""}
	case t.rate < floor:
		return &fault{Slow, fmt.Sprintf("%s, under the floor of %v for a link of %v Gbit/s", speed, floor, c.LinkGbps), ""}
	}
	return &fault{HighLatency, fmt.Sprintf("a round trip of %v, over the %v asked for", t.RoundTrip.P50, p.MaxRoundTrip), ""}
}

// setReferences gives each card of k the rate that it is held to. That is the best of its kind,
// unless its position is slower on every host. Hosts can be built so, and not say it. Most
// positions being slower is no design, nor is one that only a single host shows.
func (p *plan) setReferences(k *kind) {
	for _, c := range k.cards {
		c.reference = k.reference()
	}
	positions := make([][]*card, k.mostOnARank)
	var shifted []*card // of hosts that lack a card, whose positions mean nothing
	for rest := k.cards; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].position > 0 {
			n++
		}
		for i, c := range rest[:n] {
			if n == k.mostOnARank {
				positions[i] = append(positions[i], c)
			} else {
				shifted = append(shifted, c)
			}
		}
		rest = rest[n:]
	}
	slower := slices.DeleteFunc(positions, func(cards []*card) bool { return !p.belowPercent(fastestOf(cards), k.reference()) })
	if 2*len(slower) > k.mostOnARank {
		return
	}
	for _, cards := range slower {
		fastest := fastestOf(cards)
		if designShare*fastest < k.reference() || !p.eachMetAFasterCard(cards) {
			continue
		}
		for _, c := range cards {
			c.reference = fastest
			c.slowerByDesign = true
		}
		for _, c := range shifted {
			c.reference = min(c.reference, fastest)
		}
	}
}

// borrowReference is for the only card of its kind. If all the others are the same hardware on
// slower links, it is held to the least that one of them is.
func (p *plan) borrowReference(c *card) {
	var references []Rate
	for _, other := range p.usable {
		switch {
		case other == c:
		case other.Kind != c.Kind || other.LinkGbps > c.LinkGbps:
			return
		default:
			references = append(references, other.reference)
		}
	}
	if len(references) > 0 {
		c.reference = max(c.reference, slices.Min(references))
	}
}

func fastestOf(cards []*card) (rate Rate) {
	for _, c := range cards {
		rate = max(rate, c.fastest)
	}
	return rate
}

// eachMetAFasterCard reports whether the cards that work, which must be several and nearly all, have
// each shown their own speed and not their partners'.
func (p *plan) eachMetAFasterCard(cards []*card) bool {
	working := 0
	for _, c := range cards {
		if c.fastest == 0 {
			continue
		}
		working++
		withFaster := func(t *trial) bool {
			return t.complete() && !p.belowPercent(t.partner(c).fastest, c.kind.reference())
		}
		if !slices.ContainsFunc(c.trials, withFaster) {
			return false
		}
	}
	return working > 1 && 4*working >= 3*len(cards)
}
