package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/efa-go/verbs/cmd/efa/internal/crew"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/helpers"
)

// phase is one run of package perf between the two cards of each pair.
type phase int

// The phases, in their order. The first card of a pair posts the requests in all but the last.
const (
	roundTrips phase = iota
	forwards
	backwards
	phases
)

const (
	pingSize size.Bytes = 64
	// pingShare is the part of Traffic.Duration that round trips get.
	pingShare = 10
)

func (t Traffic) settings(p phase) perf.Settings {
	if p == roundTrips {
		return perf.Settings{Test: perf.PingPong, Op: perf.Send, Sizes: []size.Bytes{pingSize}, Depth: 1, Duration: t.Duration / pingShare, Verify: true}
	}
	return perf.Settings{Test: perf.Bandwidth, Op: t.Op, Sizes: []size.Bytes{t.Size}, Depth: t.Depth, Duration: t.Duration, Verify: true, Sustain: true}
}

// runRound measures the pairs, in which a card may stand once. It keeps a pair's measurement only
// if both its ranks lasted the round: what a rank saw while its partner died says nothing about its cards.
func (co *coordinator) runRound(ctx context.Context, round int, pairs []pair) []Measurement {
	all := make([]Measurement, len(pairs))
	for i, p := range pairs {
		all[i].Round = round
		for end, id := range p {
			all[i].Ends[end] = End{id: id, Rank: id.Rank, Device: co.members[id.Rank].Cards[id.Card].Name}
		}
	}
	co.rest(ctx, round)
	for p := range phases {
		co.runPhase(ctx, round, p, all)
	}
	counters := co.rest(ctx, round)
	if ctx.Err() != nil {
		// A launcher signals all ranks at once, and those that got it first are not at fault.
		for rank := range co.members {
			if m := &co.members[rank]; m.lost != nil && m.lost.kind == Interrupted {
				m.lost = nil
			}
		}
		return nil
	}

	var kept []Measurement
	for i, p := range pairs {
		if co.members[p[0].Rank].lost == nil && co.members[p[1].Rank].lost == nil {
			for end, id := range p {
				all[i].Ends[end].Counters = counters[id.Rank][id.Card]
			}
			kept = append(kept, all[i])
		}
	}
	return kept
}

// runPhase adds a figure or a failure to each measurement that has not failed.
func (co *coordinator) runPhase(ctx context.Context, round int, p phase, all []Measurement) {
	d := perf.Driver{Settings: co.settings(p), Timeout: co.Timeout, Limit: co.roundLimit()}
	d.Ask = func(ctx context.Context, rank int, order perf.Order) (perf.Reply, bool) {
		a, ok := co.ask(ctx, round, rank, request{Order: &order})
		return a.Reply, ok
	}
	// requester is the end that posts, and sender the one that the bytes leave.
	requester := 0
	if p == backwards {
		requester = 1
	}
	sender := requester
	if d.Op == perf.Read {
		sender = 1 - requester
	}
	var running []*Measurement
	for i := range all {
		switch m := &all[i]; {
		case !m.complete():
		case p == backwards && m.Ends[0].id == m.Ends[1].id: // a card and itself have one direction
			m.Ends[sender].Sent = m.Ends[1-sender].Sent
		default:
			running = append(running, m)
			d.Pairs = append(d.Pairs, perf.Pair{Ends: [2]perf.End{m.Ends[requester].id.end(), m.Ends[1-requester].id.end()}})
		}
	}

	d.Open(ctx)
	for i, tally := range d.Measure(ctx, d.Sizes[0]).Each {
		if p == roundTrips {
			running[i].RoundTrip = RoundTrip{tally.RoundTrip.P50, tally.RoundTrip.P99}
		} else {
			running[i].Ends[sender].Sent = Rate(float64(tally.Messages) * float64(co.Size) / tally.Elapsed.Seconds())
		}
	}
	for i, pair := range d.Pairs {
		if pair.Err != nil {
			running[i].fail(pair.FailedAt^requester, pair.Err)
		}
	}
}

func (id cardID) end() perf.End { return perf.End{Rank: id.Rank, Device: id.Card} }

// fail records an error that one end met.
func (m *Measurement) fail(end int, err *perf.FlowError) {
	own, other := &m.Ends[end], &m.Ends[1-end]
	own.Error = cmp.Or(oneLine(err.Text), "failed")
	own.Unfinished = err.Unfinished
	other.Error = fmt.Sprintf("the peer says %q", own.Error)
	other.fromPartner = true
}

// rest has each rank close its queue pairs. It returns, by rank and card, how the counters have
// changed since the last rest.
func (co *coordinator) rest(ctx context.Context, round int) [][]Counters {
	counters := make([][]Counters, len(co.members))
	var asking sync.WaitGroup
	for rank := range co.members {
		asking.Go(func() {
			a, _ := co.ask(ctx, round, rank, request{})
			counters[rank] = a.Counters
		})
	}
	asking.Wait()
	return counters
}

// ask gives up a rank that does not answer as it should, and asks none that is lost.
func (co *coordinator) ask(ctx context.Context, round, rank int, r request) (a answer, ok bool) {
	m := &co.members[rank]
	if m.lost != nil {
		return a, false
	}
	patient, cancel := context.WithTimeout(ctx, co.roundLimit()+co.Timeout)
	defer cancel()
	err := co.leader.Ask(patient, rank, r, &a)
	if err == nil && !r.accepts(a, len(m.Cards)) {
		err = crew.ErrNonsense
	}
	if err != nil && ctx.Err() == nil {
		m.lost = co.describeLoss(err, round)
		co.leader.Dismiss(rank, ending{Refusal: "this rank " + m.lost.reason}) // for when it comes back to life
	}
	return a, err == nil
}

func (co *coordinator) describeLoss(err error, round int) *fault {
	reason, quit := errors.AsType[crew.QuitError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return &fault{Hung, fmt.Sprintf("hung in round %d: no answer within %v", round, co.roundLimit()+co.Timeout), ""}
	case errors.Is(err, helpers.ErrRankSilent):
		return &fault{Hung, fmt.Sprintf("hung in round %d: silent for --timeout", round), ""}
	case quit && reason == crew.Interrupted:
		return &fault{Interrupted, fmt.Sprint("was interrupted in round ", round), ""}
	case quit:
		return &fault{Failed, fmt.Sprint("gave up in round ", round), oneLine(string(reason))}
	case errors.Is(err, crew.ErrNonsense):
		return &fault{Failed, fmt.Sprint("sent an impossible result in round ", round), ""}
	}
	return &fault{Died, fmt.Sprint("died, or lost its connection to rank 0, in round ", round), ""}
}
