package check

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// report judges what has been recorded.
func (p *plan) report(interrupted bool) *Report {
	p.assess()
	r := &Report{
		Settings: p.Settings, RetestRounds: max(p.round-p.first.rounds, 0),
		Suspects: []Suspect{}, Notes: []string{}, Kinds: []Kind{}, Islands: p.islands(),
		Measurements: make([]Measurement, len(p.trials)),
	}
	r.Settings.Rounds = p.round
	for i, t := range p.trials {
		r.Measurements[i] = *t.Measurement
	}
	for _, k := range p.kinds {
		r.Kinds = append(r.Kinds, Kind{Name: k.name, Cards: len(k.cards), Best: k.reference(), Floor: p.floor(k)})
	}
	p.listRanks(r)
	r.findMedians()
	p.addNotes(r)
	r.Verdict = r.verdict(interrupted)
	return r
}

// finding is the judgement of one card.
type finding struct {
	// fault is nil if the card is ok or untested.
	*fault
	untested, eitherEnd, inIsland bool
}

func (p *plan) listRanks(r *Report) {
	usual := usualCounts(p.members)
	for rank, m := range p.members {
		listed := Rank{Rank: rank, Host: m.Host, State: OK, Cards: []Card{}}
		suspect := func(device string, f finding) State {
			r.Suspects = append(r.Suspects, Suspect{
				Rank: rank, Host: m.Host, Device: device, Kind: f.kind, Reason: f.reason, Error: f.error,
				EitherEnd: f.eitherEnd, inIsland: f.inIsland && len(r.Islands) > 0,
			})
			return f.kind
		}
		if f := cmp.Or(m.lost, p.lacksCards(&m, usual)); f != nil {
			listed.State = suspect("", finding{fault: f})
		}
		for _, c := range p.byRank[rank] {
			if c == nil {
				continue
			}
			figures := c.figures()
			if f := p.judge(c); f.fault != nil {
				figures.State = suspect(c.Name, f)
			} else if f.untested {
				figures.State = Untested
			}
			listed.Cards = append(listed.Cards, figures)
		}
		r.Ranks = append(r.Ranks, listed)
	}
}

// usualCounts is the most cards that a rank of each instance type has, unless its user chose them.
func usualCounts(members []member) map[string]int {
	counts := map[string]int{}
	for _, m := range members {
		if m.Expected == 0 {
			counts[m.Type] = max(counts[m.Type], len(m.Cards))
		}
	}
	return counts
}

// lacksCards counts a card that has no driver as present, since it is a suspect by itself.
func (p *plan) lacksCards(m *member, usual map[string]int) *fault {
	expected := cmp.Or(m.Expected, p.Cards)
	if expected == 0 && len(m.Cards) < usual[m.Type] {
		return &fault{FewerCards, fmt.Sprintf("has %s, where others have %d", plural(len(m.Cards), "card"), usual[m.Type]), ""}
	}
	given := len(slices.DeleteFunc(slices.Clone(m.Cards), func(c cardInfo) bool { return c.NoDeviceFile }))
	if given < expected {
		return &fault{FewerCards, fmt.Sprintf("has %s, where --cards asks for %d", plural(given, "card"), expected), ""}
	}
	return nil
}

func (c *card) figures() Card {
	f := Card{Device: c.Name, State: OK, LinkGbps: c.LinkGbps}
	for _, t := range c.trials {
		own, other := &t.Ends[t.side(c)], &t.Ends[1-t.side(c)]
		f.Counters = f.Counters.plus(own.Counters)
		if t.complete() {
			f.Sent = max(f.Sent, own.Sent)
			f.Received = max(f.Received, other.Sent)
			f.RoundTrip = min(cmp.Or(f.RoundTrip, t.RoundTrip.P50), t.RoundTrip.P50)
		}
	}
	return f
}

// judge never excuses a failure. It excuses slowness that retests have not seen again.
func (p *plan) judge(c *card) finding {
	switch {
	case c.NoDeviceFile:
		return finding{untested: true}
	case c.NoDriver:
		return finding{fault: &fault{Failed, "has no driver", c.Error}}
	case !c.usable():
		return finding{fault: &fault{Failed, "cannot be opened", c.Error}}
	case c.component.island && !p.isMajority(c.component):
		return p.judgeIslander(c)
	}
	evidence := c.unexplained()
	failed := slices.ContainsFunc(evidence, (*trial).failed)
	switch {
	case c.convicted && len(evidence) == 0: // its partners are at fault too
		return finding{fault: p.describe(c, c.badTrials())}
	case c.convicted:
		return finding{fault: p.describe(c, evidence)}
	case len(evidence) == 0:
		return finding{untested: !c.cleared}
	case failed:
	case c.cleared && c.isLapse(evidence):
		return finding{untested: !c.knownGood()}
	case !c.cleared && !slices.ContainsFunc(evidence, func(t *trial) bool { return t.complete() || t.partner(c).cleared }):
		return finding{untested: true} // all that is known is that time ran out
	}
	return c.shareBlame(p.describe(c, evidence), evidence)
}

// isLapse reports whether slow trials may be a lapse. They are none if a retest
// was slow again, or if all of three or more first rounds were: retests put less load on a host.
func (c *card) isLapse(slow []*trial) bool {
	if len(slow) > 1 && slow[len(slow)-1].retest {
		return false
	}
	return len(slow) < goodRetests || slices.ContainsFunc(c.trials, func(t *trial) bool { return !t.retest && !t.bad })
}

func (c *card) badTrials() []*trial {
	return slices.DeleteFunc(slices.Clone(c.trials), func(t *trial) bool { return !t.bad })
}

func (p *plan) judgeIslander(c *card) finding {
	f := finding{fault: &fault{kind: Failed}, inIsland: true, eitherEnd: !p.isCutOff(c.component)}
	f.reason = fmt.Sprintf("works within a set of %s that cannot reach the others", plural(c.component.ranks, "rank"))
	if f.eitherEnd {
		f.reason += "; either side may be at fault"
	}
	if at := slices.IndexFunc(c.trials, (*trial).crosses); at >= 0 {
		f.error = c.trials[at].errorSeenBy(c)
	}
	return f
}

// describe names a card that failed for that, and else for its shortfall.
func (p *plan) describe(c *card, evidence []*trial) *fault {
	failures := slices.DeleteFunc(slices.Clone(evidence), func(t *trial) bool { return !t.failed() })
	if len(failures) == 0 && !c.cleared {
		return p.shortfall(c, slices.MaxFunc(evidence, func(a, b *trial) int { return cmp.Compare(a.rate, b.rate) }))
	}
	if len(failures) == 0 {
		f := p.shortfall(c, evidence[len(evidence)-1])
		f.reason += fmt.Sprintf(", in %d of %s", len(evidence), plural(len(c.trials), "round"))
		return f
	}
	seen := failures[0].errorSeenBy(c)
	failures = slices.DeleteFunc(c.badTrials(), func(t *trial) bool { return !t.failed() })
	partners := c.countPartners(failures)
	if len(failures) == len(c.trials) && partners > 1 {
		return &fault{Failed, fmt.Sprintf("failed with each of %d partners", partners), seen}
	}
	return &fault{Failed, fmt.Sprintf("failed in %d of %s, with %s", len(failures), plural(len(c.trials), "round"), plural(partners, "partner")), seen}
}

// errorSeenBy quotes the end that met the error.
func (t *trial) errorSeenBy(c *card) string {
	own, other := &t.Ends[t.side(c)], &t.Ends[1-t.side(c)]
	if own.Error == "" || own.fromPartner && other.Error != "" {
		return fmt.Sprintf("its partner on rank %d saw: %s", other.Rank, other.Error)
	}
	return own.Error
}

func (c *card) countPartners(trials []*trial) int {
	partners := map[*card]bool{}
	for _, t := range trials {
		partners[t.partner(c)] = true
	}
	return len(partners)
}

func (c *card) shareBlame(f *fault, evidence []*trial) finding {
	switch other := evidence[0].partner(c); {
	case other == c:
		return finding{fault: f}
	case c.countPartners(evidence) == 1:
		f.reason += fmt.Sprintf("; either end may be at fault, and the other is %s of rank %d", other.Name, other.id.Rank)
	default:
		f.reason += "; no good card has confirmed it, so either end may be at fault"
	}
	return finding{fault: f, eitherEnd: true}
}

func (r *Report) findMedians() {
	var rates []Rate
	var times []time.Duration
	for _, rank := range r.Ranks {
		for _, c := range rank.Cards {
			if c.bandwidth() > 0 {
				rates = append(rates, c.bandwidth())
				times = append(times, c.RoundTrip)
			}
		}
	}
	r.MedianBandwidth = upperMedian(rates)
	r.MedianRoundTrip = upperMedian(times)
}

// upperMedian sorts values. Of two in the middle it takes the greater.
func upperMedian[T cmp.Ordered](values []T) (median T) {
	slices.Sort(values)
	if len(values) > 0 {
		median = values[len(values)/2]
	}
	return median
}
