package check

import "slices"

// maxRetestRounds ends a run whose doubts do not settle. What is left is never passed.
const maxRetestRounds = 40

// plan decides what to measure, and judges the results. It does no I/O: the coordinator calls
// next and record in turn until next is empty, even after solos, and then report.
//
// The first rounds are fixed. The rounds after them are retests, of what the results so far
// leave in doubt.
type plan struct {
	Settings
	// members is the coordinator's own list, in which it marks the ranks that it loses.
	members []member
	*roster
	first schedule

	round  int // how many have been recorded
	trials []*trial
	soloed bool

	// assess sets these.
	components []*component
	split      bool // some components may be unable to reach each other
}

// trial is a Measurement, and what the judge makes of it.
type trial struct {
	*Measurement
	cards  [2]*card
	retest bool
	// rate is that of the slower direction, or 0 unless the measurement is complete.
	rate Rate

	// bad means that it failed, or fell short of what either card should do.
	bad bool
	// knownGood is each card's standing before it.
	knownGood [2]bool
}

// side is c's index in t.
func (t *trial) side(c *card) int {
	if t.cards[0] == c {
		return 0
	}
	return 1
}

func (t *trial) partner(c *card) *card { return t.cards[1-t.side(c)] }

// partnerWasKnownGood reports whether t was a retest of c against a card that was known to be good.
func (t *trial) partnerWasKnownGood(c *card) bool { return t.retest && t.knownGood[1-t.side(c)] }

func newPlan(s Settings, members []member) *plan {
	p := &plan{Settings: s, members: members, roster: newRoster(members, s.Cards)}
	p.first = newSchedule(p.usable, s)
	return p
}

// next returns the pairs of the next round, or none if the run is over.
func (p *plan) next() []pair {
	if p.round < p.first.rounds {
		pairs := slices.DeleteFunc(p.first.pairs(p.round), func(cards [2]*card) bool { return p.isLost(cards[0]) || p.isLost(cards[1]) })
		if len(pairs) > 0 {
			return idsOf(pairs)
		}
		p.first.rounds = p.round // too few ranks are left for it
	}
	if p.round >= p.first.rounds+maxRetestRounds {
		return nil
	}
	p.assess()
	return idsOf(p.retests())
}

func (p *plan) isLost(c *card) bool { return p.members[c.id.Rank].lost != nil }

func idsOf(pairs [][2]*card) []pair {
	ids := make([]pair, len(pairs))
	for i, cards := range pairs {
		if cards[1].id.Rank < cards[0].id.Rank {
			slices.Reverse(cards[:])
		}
		ids[i] = pair{cards[0].id, cards[1].id}
	}
	return ids
}

// record takes the results of a round, which may lack some of its pairs.
func (p *plan) record(measurements []Measurement) {
	trials := make([]*trial, len(measurements))
	for i := range measurements {
		trials[i] = p.newTrial(&measurements[i])
	}
	if p.round < p.first.rounds {
		p.updateBest(trials)
	}
	for _, t := range trials {
		p.addTrial(t)
	}
	p.round++
}

func (p *plan) addTrial(t *trial) {
	for _, c := range slices.Compact([]*card{t.cards[0], t.cards[1]}) {
		c.trials = append(c.trials, t)
		c.fastest = max(c.fastest, t.rate)
	}
	p.trials = append(p.trials, t)
}

func (p *plan) newTrial(m *Measurement) *trial {
	t := &trial{Measurement: m, retest: p.round >= p.first.rounds}
	if m.complete() {
		t.rate = min(m.Ends[0].Sent, m.Ends[1].Sent)
	}
	for side, end := range m.Ends {
		t.cards[side] = p.byRank[end.id.Rank][end.id.Card]
	}
	return t
}
