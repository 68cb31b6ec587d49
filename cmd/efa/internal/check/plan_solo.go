package check

import "slices"

// maxSoloRanks bounds the jobs that get solos. In a larger one, two good cards meet unless nearly
// all are slow.
const maxSoloRanks = 8

// solos pairs each card with itself, once, if the job is about to pass. A pair is as slow as its
// slower card, so pairs cannot show that one of two hosts is slow, or all cards but one.
//
// A job that fails gets none. Its sick cards would leave their host's memory bandwidth to the
// others, which would then set too high a standard.
func (p *plan) solos() (pairs []pair) {
	if p.soloed || p.MinPercent == 0 || len(p.first.ranks) > maxSoloRanks || len(p.usable) < 2 || !p.report(false).Passed {
		return nil
	}
	for _, c := range p.usable {
		pairs = append(pairs, pair{c.id, c.id})
	}
	return pairs
}

// recordSolos raises the best of a kind if one of its cards is far faster than any pair was. Only
// the solos of such cards become trials, and those that failed: a healthy card may well be slower
// against itself than against another.
func (p *plan) recordSolos(measurements []Measurement) {
	p.soloed = true
	rates := map[*card]Rate{}
	solos := make([]*trial, len(measurements))
	for i := range measurements {
		solos[i] = p.newTrial(&measurements[i])
		rates[solos[i].cards[0]] = solos[i].rate
	}
	p.scaleToPairs(rates)
	raised := map[*kind]bool{}
	for _, k := range p.kinds {
		if best := p.hiddenBest(k, rates); best > 0 {
			k.bestLoaded = best
			raised[k] = true
		}
	}
	for _, t := range solos {
		c := t.cards[0]
		if t.failed() || raised[c.kind] && !p.belowPercent(rates[c], c.kind.reference()) {
			p.addTrial(t)
		}
	}
}

// scaleToPairs lowers the rates of solos to what pairs would reach, as a card's traffic to itself
// may be faster than its link.
func (p *plan) scaleToPairs(rates map[*card]Rate) {
	var scales []Rate
	for _, t := range p.trials {
		if slower := min(rates[t.cards[0]], rates[t.cards[1]]); slower > 0 && t.rate > 0 {
			scales = append(scales, t.rate/slower)
		}
	}
	scale := min(upperMedian(scales), 1)
	for c, rate := range rates {
		rates[c] = scale * rate
		if link := c.kind.linkRate(); link > 0 {
			rates[c] = min(rates[c], link)
		}
	}
}

// hiddenBest is the highest solo of k that is far above its reference, or 0. It is 0 too if k has
// no second card to hold to it, or if two such cards have met and no pair has borne the solos out.
func (p *plan) hiddenBest(k *kind, rates map[*card]Rate) (best Rate) {
	standsOut := func(rate Rate) bool { return p.belowPercent(k.reference(), rate) }
	var refuted, confirmed bool
	for _, c := range k.cards {
		if !standsOut(rates[c]) {
			continue
		}
		best = max(best, rates[c])
		confirmed = confirmed || standsOut(c.fastest)
		refuted = refuted || slices.ContainsFunc(c.trials, func(t *trial) bool {
			promised := min(rates[c], rates[t.partner(c)])
			return !t.bad && standsOut(promised) && p.belowPercent(t.rate, promised)
		})
	}
	if len(k.cards) < 2 || refuted && !confirmed {
		return 0
	}
	return best
}
