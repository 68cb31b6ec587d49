package perf

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/size"
)

// End is a device, by its rank and its position there.
type End struct{ Rank, Device int }

// Pair is two devices that exchange traffic. The first posts the requests.
type Pair struct {
	Ends [2]End
	// Err is the pair's failure, which Ends[FailedAt] met.
	Err      *FlowError
	FailedAt int
	// Lost is set if one of the ranks did not answer.
	Lost bool
}

func (p *Pair) live() bool { return p.Err == nil && !p.Lost }

// Driver has the workers of any number of ranks measure pairs of devices, all in step. A pair
// that fails drops out, and the others go on. The ranks talk only to the Driver, and never of the
// bytes that they move: each end derives those from a seed.
type Driver struct {
	// Settings have no default left.
	Settings
	Pairs []Pair
	// Timeout is how long a device may be silent. Limit is that of each Order.
	Timeout, Limit time.Duration
	// Latencies is set if a Summary is to have all round trips.
	Latencies bool
	// Ask returns the reply of a rank's Worker, if it answers and the order accepts that.
	Ask func(ctx context.Context, rank int, o Order) (reply Reply, ok bool)

	addresses map[FlowID]*Address
	posted    map[FlowID]uint64
}

// Summary is what the pairs that have not failed measured of one size.
type Summary struct {
	// Flows are the requesters, in order, and Tallies has one for each.
	Flows     []FlowID      `json:"flows"`
	Tallies   []Tally       `json:"tallies"`
	Elapsed   time.Duration `json:"elapsed_ns"`
	Latencies latencies     `json:"latencies,omitzero"`
}

// Each yields the pair and the tally of each flow.
func (s Summary) Each(yield func(pair int, t Tally) bool) {
	for i, id := range s.Flows {
		if !yield(id.pair(), s.Tallies[i]) {
			return
		}
	}
}

// Open has the workers close the flows that they had, and open those of the pairs.
func (d *Driver) Open(ctx context.Context) {
	d.addresses = map[FlowID]*Address{}
	d.posted = map[FlowID]uint64{}
	order := Order{Kind: Open, Settings: d.Settings, Timeout: d.Timeout}
	d.tell(ctx, order, d.liveFlows(), func(id FlowID) FlowOrder { return FlowOrder{Device: d.end(id).Device} },
		func(id FlowID, r FlowReply) { d.addresses[id] = r.Address })
}

// Measure is one step that lasts for the duration, or else a checked step for each queueful.
func (d *Driver) Measure(ctx context.Context, length size.Bytes) Summary {
	start := time.Now()
	for deadline := start.Add(d.Duration); ; {
		stepStart, before := time.Now(), d.livePairs()
		d.step(ctx, step{Size: length, Seed: rand.Uint64()})
		left := d.livePairs()
		if left < before { // the others may have waited long for the pair that failed
			deadline = deadline.Add(time.Since(stepStart))
		}
		if !d.inRounds() || left == 0 || ctx.Err() != nil || time.Now().After(deadline) {
			return d.collect(ctx, newBounds(d.Test, length, start))
		}
	}
}

func (d *Driver) step(ctx context.Context, s step) {
	d.tell(ctx, Order{Kind: Begin, Step: s}, d.liveFlows(), func(id FlowID) FlowOrder { return FlowOrder{Peer: d.addresses[id.partner()]} }, nil)
	clear(d.addresses)

	running := d.liveFlows()
	d.tell(ctx, Order{Kind: Run}, running, nil, func(id FlowID, r FlowReply) { d.posted[id] = r.Posted })

	// The responder of a pair that has just failed may know why.
	d.tell(ctx, Order{Kind: Finish}, running, func(id FlowID) FlowOrder {
		return FlowOrder{Posted: d.posted[id.partner()], Abandon: !d.Pairs[id.pair()].live()}
	}, nil)
}

func (d *Driver) collect(ctx context.Context, b bounds) Summary {
	requesters := slices.DeleteFunc(d.liveFlows(), func(id FlowID) bool { return id.role() != requester })
	tallies := map[FlowID]Tally{}
	replies := d.tell(ctx, Order{Kind: Collect, Latencies: d.Latencies, bounds: b}, requesters,
		func(id FlowID) FlowOrder { return FlowOrder{Posted: d.posted[id]} },
		func(id FlowID, r FlowReply) { tallies[id] = r.Tally })

	summary := Summary{Latencies: latencies{}}
	for _, id := range requesters {
		if d.Pairs[id.pair()].live() {
			summary.Flows = append(summary.Flows, id)
			summary.Tallies = append(summary.Tallies, tallies[id])
		}
	}
	for _, reply := range replies {
		summary.Elapsed = max(summary.Elapsed, reply.Elapsed)
		if d.Latencies {
			summary.Latencies.merge(reply.Latencies)
		}
	}
	return summary
}

// tell gives order to each rank that has some of flows, side by side. detail fills in a flow's
// part, and take is given its reply; either may be nil. It returns the replies that came.
func (d *Driver) tell(ctx context.Context, order Order, flows []FlowID, detail func(FlowID) FlowOrder, take func(FlowID, FlowReply)) (replies []Reply) {
	type request struct {
		order    Order
		reply    Reply
		answered bool
	}
	order.Limit = d.Limit
	var requests []*request
	byRank := map[int]*request{}
	for _, id := range flows {
		rank := d.end(id).Rank
		if byRank[rank] == nil {
			byRank[rank] = &request{order: order}
			requests = append(requests, byRank[rank])
		}
		var part FlowOrder
		if detail != nil {
			part = detail(id)
		}
		part.ID = id
		byRank[rank].order.Flows = append(byRank[rank].order.Flows, part)
	}

	var asking sync.WaitGroup
	for rank, r := range byRank {
		asking.Go(func() { r.reply, r.answered = d.Ask(ctx, rank, r.order) })
	}
	asking.Wait()

	for _, r := range requests {
		// Once ctx has ended, a failure says nothing about the devices.
		answered := r.answered && ctx.Err() == nil
		if answered {
			replies = append(replies, r.reply)
		}
		for i, part := range r.order.Flows {
			switch {
			case !answered:
				d.Pairs[part.ID.pair()].Lost = true
			case r.reply.Flows[i].Error != nil:
				d.fail(part.ID, r.reply.Flows[i].Error)
			case take != nil:
				take(part.ID, r.reply.Flows[i])
			}
		}
	}
	return replies
}

// fail keeps a pair's first failure, unless a later one explains it.
func (d *Driver) fail(id FlowID, err *FlowError) {
	if p := &d.Pairs[id.pair()]; p.Err == nil || p.Err.onlyWaited() && !err.onlyWaited() {
		p.Err = err
		p.FailedAt = id.end()
	}
}

func (d *Driver) end(id FlowID) End { return d.Pairs[id.pair()].Ends[id.end()] }

func (d *Driver) livePairs() (count int) {
	for i := range d.Pairs {
		if d.Pairs[i].live() {
			count++
		}
	}
	return count
}

func (d *Driver) liveFlows() (flows []FlowID) {
	for i := range d.Pairs {
		if !d.Pairs[i].live() {
			continue
		}
		flows = append(flows, newFlowID(i, false, requester), newFlowID(i, false, responder))
		if d.Bidirectional {
			flows = append(flows, newFlowID(i, true, requester), newFlowID(i, true, responder))
		}
	}
	return flows
}
