package perf

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/crew"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/helpers"
)

// A run between two processes is a group of two. Rank 0 listens and drives, and rank 1 posts the requests.
const (
	listenerRank, listenerEnd   = 0, 1
	connectorRank, connectorEnd = 1, 0

	// maxQuote is how much of the peer's text is shown.
	maxQuote = 400
)

// peerOrder is one of three things: the listener's hello, which comes first, an Order, or what
// was measured of the next size.
type peerOrder struct {
	Hello   *hello   `json:"hello,omitzero"`
	Order   *Order   `json:"order,omitzero"`
	Summary *Summary `json:"summary,omitzero"`
}

// ending is the listener's last message.
type ending struct {
	// Reason is empty if the run came to its end.
	Reason   string        `json:"reason,omitzero"`
	Failures []pairFailure `json:"failures,omitzero"`
}

// Serve waits for rank 1 of g until met ends, and runs against it. Its errors are as those of [Local].
// It closes g before the devices, or else the peer would first see its requests fail.
func Serve(ctx, met context.Context, g helpers.Group, c Config, o Observer) error {
	defer g.Close()
	leader := crew.Lead(g, ending{Reason: "it has served another peer"})
	if err := leader.Await(met, connectorRank); err != nil {
		return err
	}
	leader.Start()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	gone := leader.Gone(connectorRank)
	defer context.AfterFunc(gone, func() { stop(describePeer(context.Cause(gone))) })()
	ask := func(message peerOrder) (reply Reply) {
		if err := leader.Ask(ctx, connectorRank, message, &reply); err != nil {
			stop(describePeer(err))
		}
		return reply
	}

	plan, err := c.greet(leader, ask)
	if err != nil {
		leader.Dismiss(connectorRank, ending{Reason: err.Error()})
		return err
	}
	worker := NewWorker(c)
	d := plan.driver(c, func(pair int) [2]End { return [2]End{{connectorRank, pair}, {listenerRank, pair}} })
	d.Ask = func(ctx context.Context, rank int, order Order) (reply Reply, ok bool) {
		var err error
		if rank == listenerRank {
			reply, err = worker.Do(ctx, order)
		} else {
			reply = ask(peerOrder{Order: &order})
		}
		if err == nil && !order.Accepts(reply) {
			err = errImpossible
		}
		if err != nil {
			stop(err)
		}
		return reply, err == nil
	}
	plan.drive(ctx, d, o, func(length size.Bytes, s Summary) {
		o.Measured(plan.result(length, s, listenerEnd))
		ask(peerOrder{Summary: &s})
	})

	err = context.Cause(ctx)
	last := ending{Failures: d.failures()}
	if err != nil {
		last.Reason = err.Error()
	}
	leader.Dismiss(connectorRank, last)
	err = plan.outcome(err, last.Failures, seenFrom(listenerEnd))
	return joinErrors(err, errors.Join(g.Close(), worker.Close()))
}

// greet sends this end's hello even if the two do not agree, so that each can say how.
func (c *Config) greet(leader *crew.Leader, ask func(peerOrder) Reply) (Plan, error) {
	var theirs hello
	if err := leader.Hello(connectorRank, &theirs); err != nil {
		return Plan{}, describePeer(err)
	}
	if err := c.matchDevices(len(theirs.Devices)); err != nil {
		return Plan{}, err
	}
	ask(peerOrder{Hello: new(c.hello())})
	return c.agree(theirs)
}

// Connect is the other end of [Serve].
func Connect(ctx context.Context, g helpers.Group, c Config, o Observer) error {
	peer := &connector{config: c, observer: o, worker: NewWorker(c)}
	last, err := crew.Follow[peerOrder, ending](ctx, g, c.hello(), peer.do)
	if last.Reason != "" {
		err = crew.QuitError(last.Reason)
	}
	misplaced := func(f pairFailure) bool { return f.Pair < 0 || f.Pair >= len(peer.plan.Devices) }
	complete := peer.plan.Sizes != nil && (peer.measured == len(peer.plan.Sizes) || len(last.Failures) > 0)
	if slices.ContainsFunc(last.Failures, misplaced) || err == nil && !complete {
		err = crew.ErrNonsense
		last.Failures = nil
	}
	err = peer.plan.outcome(describePeer(err), last.Failures, seenFrom(connectorEnd))
	return joinErrors(err, errors.Join(g.Close(), peer.worker.Close()))
}

type connector struct {
	config   Config
	observer Observer
	worker   *Worker
	// plan is zero until the listener's hello, and start until the first step.
	plan     Plan
	start    time.Time
	measured int
}

func (c *connector) do(ctx context.Context, message peerOrder) (answer any, err error) {
	agreed := c.plan.Sizes != nil
	switch {
	case !agreed && message.Hello != nil:
		c.plan, err = c.config.agree(*message.Hello)
		return Reply{}, err
	case agreed && message.Order != nil:
		return c.obey(ctx, *message.Order)
	case c.start.IsZero() || message.Summary == nil || c.measured == len(c.plan.Sizes):
		return nil, crew.ErrNonsense
	}
	length := c.plan.Sizes[c.measured]
	if !c.plan.allows(*message.Summary, newBounds(c.plan.Test, length, c.start)) {
		return nil, errImpossible
	}
	c.measured++
	c.observer.Measured(c.plan.result(length, *message.Summary, connectorEnd))
	return Reply{}, nil
}

// obey holds the listener to what was agreed.
func (c *connector) obey(ctx context.Context, order Order) (Reply, error) {
	if slices.ContainsFunc(order.Flows, func(f FlowOrder) bool { return !c.plan.has(f.ID) || f.ID.end() != connectorEnd }) {
		return Reply{}, crew.ErrNonsense
	}
	if order.Kind == Begin && c.start.IsZero() {
		c.start = time.Now()
		c.observer.Planned(c.plan)
	}
	order.Settings = c.plan.Settings
	order.Timeout = c.config.Timeout
	return c.worker.Do(ctx, order)
}

func (p *Plan) has(id FlowID) bool {
	return id >= 0 && id.pair() < len(p.Devices) && (p.Bidirectional || !id.reverse())
}

func (p *Plan) allows(s Summary, b bounds) bool {
	if len(s.Flows) == 0 || len(s.Flows) != len(s.Tallies) {
		return false
	}
	for i, id := range s.Flows {
		if !p.has(id) || id.role() != requester || i > 0 && id <= s.Flows[i-1] || !b.allowTally(s.Tallies[i]) {
			return false
		}
	}
	return b.allowTotal(s.Tallies, s.Elapsed) && b.allowLatencies(s.Tallies, s.Latencies)
}

var errImpossible = errors.New("the peer sent a result that is impossible for this run; check that it is efa pingpong or efa bw")

// seenFrom words a pair's failure for one of its ends.
func seenFrom(end int) func(pairFailure) error {
	return func(f pairFailure) error {
		switch {
		case f.End != end:
			return fmt.Errorf("the peer says %.*q", maxQuote, f.Err.Text)
		case f.Err.err != nil:
			return f.Err.err
		}
		return errors.New(crew.Printable(f.Err.Text, maxQuote))
	}
}

// describePeer puts how the other rank left in the words of a run with two ends.
func describePeer(err error) error {
	_, quit := errors.AsType[crew.QuitError](err)
	switch {
	case quit || errors.Is(err, crew.ErrNonsense):
		return fmt.Errorf("the peer %w", err)
	case errors.Is(err, helpers.ErrRankSilent):
		return errors.New("the peer was silent for the listener's --timeout; check that it runs, or raise that")
	case errors.Is(err, helpers.ErrRankLeft):
		return errors.New("the peer hung up before the run was over; see its output")
	}
	return err
}
