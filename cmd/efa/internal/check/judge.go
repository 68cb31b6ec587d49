package check

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// judgement is a card while it is being judged.
type judgement struct {
	*Card
	id cardID
	// trials are the measurements that the card took part in.
	trials []trial
	// cleared means that the card's best figures meet the thresholds.
	cleared   bool
	fault     *fault
	eitherEnd bool
}

// trial is a Measurement as one of its cards saw it.
type trial struct {
	*Measurement
	own, other *End
	partner    *judgement
}

// judge names the suspects. One good round clears a card of being slow, since neither a
// slow partner nor a busy host can make it look faster than it is. A failure is never
// excused: some card is named for each.
func judge(s Settings, members []member, measurements []Measurement, interrupted bool) *Report {
	r := &Report{Settings: s, Suspects: []Suspect{}, Notes: []string{}, Measurements: measurements}
	if measurements == nil {
		r.Measurements = []Measurement{}
	}
	byRank := r.tally(members)
	cards := slices.Concat(byRank...)
	r.findMedians(cards)
	for _, c := range cards {
		c.cleared = c.bandwidth() > 0 && r.shortfall(c.Card) == nil
	}
	r.blameUncleared(cards)
	blameRemainingFailures(cards)
	r.listSuspects(members, byRank)
	r.addNotes(cards)
	r.Verdict = r.verdict(interrupted)
	return r
}

// tally makes the report's ranks and cards, and gives each card its best figures.
func (r *Report) tally(members []member) [][]*judgement {
	r.Ranks = make([]Rank, len(members))
	byRank := make([][]*judgement, len(members))
	for rank, m := range members {
		r.Ranks[rank] = Rank{Rank: rank, Host: m.Host, State: OK, Cards: make([]Card, len(m.Cards))}
		for i, info := range m.Cards {
			c := &judgement{Card: &r.Ranks[rank].Cards[i], id: cardID{rank, i}}
			c.Device = info.Name
			if info.Error != "" {
				c.fault = &fault{Failed, "cannot be opened", info.Error}
			}
			byRank[rank] = append(byRank[rank], c)
		}
	}
	for i := range r.Measurements {
		m := &r.Measurements[i]
		a, b := &m.Ends[0], &m.Ends[1]
		first, second := byRank[a.Rank][a.id.Card], byRank[b.Rank][b.id.Card]
		first.add(trial{m, a, b, second})
		if second != first {
			second.add(trial{m, b, a, first})
		}
	}
	return byRank
}

func (c *judgement) add(t trial) {
	c.trials, c.Counters = append(c.trials, t), c.Counters.plus(t.own.Counters)
	if t.complete() {
		c.Sent, c.Received = max(c.Sent, t.own.Sent), max(c.Received, t.other.Sent)
		c.RoundTrip = min(cmp.Or(c.RoundTrip, t.RoundTrip.P50), t.RoundTrip.P50)
	}
}

func (r *Report) findMedians(cards []*judgement) {
	var rates []Rate
	var times []time.Duration
	for _, c := range cards {
		if c.bandwidth() > 0 {
			rates, times = append(rates, c.bandwidth()), append(times, c.RoundTrip)
		}
	}
	r.MedianBandwidth, r.MedianRoundTrip = upperMedian(rates), upperMedian(times)
}

// upperMedian sorts values. Of two in the middle it takes the greater, so that one slow
// pair of two stands out.
func upperMedian[T cmp.Ordered](values []T) (median T) {
	if slices.Sort(values); len(values) > 0 {
		median = values[len(values)/2]
	}
	return median
}

// shortfall holds figures to the thresholds.
func (r *Report) shortfall(c *Card) *fault {
	limits, rate := r.Settings.Thresholds, c.bandwidth()
	speed := rate.String()
	if c.Sent < c.Received*3/4 {
		speed += " sending"
	} else if c.Received < c.Sent*3/4 {
		speed += " receiving"
	}
	switch {
	case 100*rate < Rate(limits.MinPercentOfMedian)*r.MedianBandwidth:
		return &fault{Slow, fmt.Sprintf("%s, %d%% of the median", speed, rate.percentOf(r.MedianBandwidth)), ""}
	case rate < limits.MinBandwidth:
		return &fault{Slow, fmt.Sprintf("%s, under the %v asked for", speed, limits.MinBandwidth), ""}
	case limits.MaxRoundTrip > 0 && c.RoundTrip > limits.MaxRoundTrip:
		return &fault{HighLatency, fmt.Sprintf("a round trip of %v, over the %v asked for", c.RoundTrip, limits.MaxRoundTrip), ""}
	}
	return nil
}

// blameUncleared judges the cards that did well with no partner. Such a card is at fault
// if a partner did well with another, or if it only failed and a partner worked at all. If all
// its partners are at fault in that way, it has not been tested. Otherwise it cannot be told
// from them.
func (r *Report) blameUncleared(cards []*judgement) {
	atFault := func(c *judgement) bool {
		return !c.cleared && slices.ContainsFunc(c.trials, func(t trial) bool {
			return t.partner.cleared || t.failed() && c.bandwidth() == 0 && t.partner.bandwidth() > 0
		})
	}
	for _, c := range cards {
		evidence := c.trialsWhere(func(t trial) bool { return t.partner.cleared })
		if len(evidence) == 0 {
			evidence = c.trialsWhere(func(t trial) bool { return !atFault(t.partner) })
		}
		if c.cleared || len(evidence) == 0 {
			continue
		}
		switch failures := slices.DeleteFunc(slices.Clone(evidence), func(t trial) bool { return !t.failed() }); {
		case slices.ContainsFunc(evidence, trial.complete):
			c.fault = r.shortfall(c.Card)
		case len(failures) > 0:
			c.fault, evidence = c.failure(failures), failures
		case atFault(c):
			c.fault = &fault{Slow, fmt.Sprint("too slow to finish a round in ", r.Settings.roundLimit()), ""}
		default:
			continue // all that is known is that time ran out
		}
		if !atFault(c) {
			c.shareBlame(evidence)
		}
	}
}

// blameRemainingFailures judges the failures between two cards that each did well at other
// times. The one that failed with more partners is at fault, and with as many, either.
func blameRemainingFailures(cards []*judgement) {
	failures, partners := map[*judgement][]trial{}, map[*judgement]int{}
	for _, c := range cards {
		if trials := c.trialsWhere(func(t trial) bool { return t.failed() && t.partner.fault == nil }); c.fault == nil && trials != nil {
			failures[c], partners[c] = trials, countPartners(trials)
		}
	}
	for c, trials := range failures {
		if slices.ContainsFunc(trials, func(t trial) bool { return partners[t.partner] < partners[c] }) {
			c.fault = c.failure(trials)
		}
	}
	explained := func(t trial) bool { return t.partner.fault != nil && !t.partner.eitherEnd }
	for c, trials := range failures {
		if trials = slices.DeleteFunc(trials, explained); c.fault == nil && len(trials) > 0 {
			c.fault = c.failure(trials)
			c.shareBlame(trials)
		}
	}
}

func (c *judgement) trialsWhere(keep func(trial) bool) (kept []trial) {
	for _, t := range c.trials {
		if keep(t) {
			kept = append(kept, t)
		}
	}
	return kept
}

func countPartners(trials []trial) int {
	partners := map[*judgement]bool{}
	for _, t := range trials {
		partners[t.partner] = true
	}
	return len(partners)
}

// failure quotes the error of the first of the evidence, from the end that met it.
func (c *judgement) failure(evidence []trial) *fault {
	t := evidence[0]
	seen := t.own.Error
	if seen == "" || t.own.fromPartner && t.other.Error != "" {
		seen = fmt.Sprintf("its partner on rank %d saw: %s", t.other.Rank, t.other.Error)
	}
	failed := c.trialsWhere(func(t trial) bool { return t.failed() })
	partners := countPartners(failed)
	if len(failed) == len(c.trials) && partners > 1 {
		return &fault{Failed, fmt.Sprintf("failed with each of %d partners", partners), seen}
	}
	return &fault{Failed, fmt.Sprintf("failed in %d of %s, with %s", len(failed), plural(len(c.trials), "round"), plural(partners, "partner")), seen}
}

func (c *judgement) shareBlame(evidence []trial) {
	switch other := evidence[0].other; {
	case other.id == c.id:
		return
	case countPartners(evidence) == 1:
		c.fault.reason += fmt.Sprintf("; either end may be at fault, and the other is %s of rank %d", other.Device, other.Rank)
	default:
		c.fault.reason += "; its partners did no better, so either end may be at fault"
	}
	c.eitherEnd = true
}

// listSuspects also sets the state of each rank and card.
func (r *Report) listSuspects(members []member, byRank [][]*judgement) {
	var counts []int
	for _, m := range members {
		if len(m.Cards) > 0 {
			counts = append(counts, len(m.Cards))
		}
	}
	usual := upperMedian(counts)
	for rank, m := range members {
		suspect := func(device string, f *fault, eitherEnd bool) State {
			r.Suspects = append(r.Suspects, Suspect{rank, m.Host, device, f.kind, f.reason, f.error, eitherEnd})
			return f.kind
		}
		if m.lost != nil {
			r.Ranks[rank].State = suspect("", m.lost, false)
		} else if len(m.Cards) < usual {
			r.Ranks[rank].State = suspect("", &fault{FewerCards, fmt.Sprintf("has %s, where others have %d", plural(len(m.Cards), "card"), usual), ""}, false)
		}
		for _, c := range byRank[rank] {
			switch {
			case c.fault != nil:
				c.State = suspect(c.Device, c.fault, c.eitherEnd)
			case c.cleared:
				c.State = OK
			default:
				c.State = Untested
			}
		}
	}
}
