package check

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

const fullSpeed Rate = 12.5e9

// cluster is a job whose ranks are goroutines, which meet over loopback TCP or in virtual time, and
// make their figures up.
type cluster struct {
	Config
	cards int
	// speed is a card's part of fullSpeed, if that is not all of it. At 0 it fails.
	speed map[cardID]Rate
	// absent ranks are not started by run.
	absent map[int]bool
	// offered and measured may change what a rank answers.
	offered  func(rank int, o *offer)
	measured func(ctx context.Context, rank int, a assignment, outcomes []outcome)
	// answered may change any answer.
	answered func(rank int, r request, a *answer)

	group    helpers.Group
	round    atomic.Int64
	late     string
	report   *Report
	others   sync.WaitGroup
	verdicts []Verdict
	errs     []error
}

func newCluster(t testing.TB, ranks, cards int) *cluster {
	c := &cluster{cards: cards, verdicts: make([]Verdict, ranks), errs: make([]error, ranks)}
	c.Config = Config{Ranks: ranks, Rendezvous: "127.0.0.1:0", Wait: efatest.Patience, Observer: c}
	c.SizeSource = "the size is a test's"
	c.Rounds = 3
	c.MinPercent = 70
	c.Duration = time.Millisecond
	c.Timeout = efatest.Patience
	c.group = efatest.Own(c.openGroup(t.Context()))(t)
	c.Rendezvous = fmt.Sprint(c.group.Addr())
	return c
}

func (c *cluster) Waiting(ranks string)      { c.late = ranks }
func (c *cluster) RoundStarted(round, _ int) { c.round.Store(int64(round)) }
func (c *cluster) Judged(r *Report)          { c.report = r }

func (c *cluster) configOf(rank int) Config {
	config := c.Config
	config.Rank = rank
	config.Host = fmt.Sprintf("ip-10-0-%d-%d.ec2.internal", 100+rank/200, 10+rank%200)
	config.Meter = &standIn{cluster: c, rank: rank}
	return config
}

func (c *cluster) start(ctx context.Context, rank int) {
	config := c.configOf(rank)
	config.Wait = efatest.Patience
	c.others.Go(func() { c.verdicts[rank], c.errs[rank] = Run(ctx, config) })
}

func (c *cluster) runUntil(ctx context.Context) *Report {
	for rank := 1; rank < c.Ranks; rank++ {
		if !c.absent[rank] {
			c.start(ctx, rank)
		}
	}
	config := c.configOf(0)
	c.verdicts[0], c.errs[0] = coordinate(ctx, &config, c.group)
	c.others.Wait()
	return c.report
}

func (c *cluster) run(t testing.TB) *Report {
	report := c.runUntil(t.Context())
	require.NoError(t, c.errs[0])
	return report
}

// assignment is one rank's work in one round, and a task one end of a pair.
type assignment struct {
	Round int
	Tasks []task
}

type task struct {
	Card    int
	Partner cardID
}

// outcome is what a task is to report. With FromPartner, its own end sees no failure.
type outcome struct {
	Sent                    Rate
	RoundTrip               RoundTrip
	Counters                Counters
	Error                   string
	FromPartner, Unfinished bool
}

// standIn answers as a worker would. A flow's address holds its rank and card.
type standIn struct {
	cluster  *cluster
	rank     int
	offered  int
	settings perf.Settings
	// cards are by flow, and outcomes by card.
	cards    map[perf.FlowID]int
	outcomes map[int]outcome
}

func (s *standIn) open() (o offer) {
	for card := range s.cluster.cards {
		o.Cards = append(o.Cards, cardInfo{
			Name: fmt.Sprint("efa_", card), Kind: "part 0xefa1", LinkGbps: modelGbps,
			Caps: uint32(efa.CapRDMARead | efa.CapRDMAWrite), SendBytes: 8928,
		})
	}
	if s.cluster.offered != nil {
		s.cluster.offered(s.rank, &o)
	}
	s.offered = len(o.Cards)
	return o
}

func (s *standIn) do(ctx context.Context, r request) (a answer, err error) {
	if r.Order != nil {
		a.Reply = s.obey(ctx, *r.Order)
	} else {
		for card := range s.offered {
			a.Counters = append(a.Counters, s.outcomes[card].Counters)
		}
		s.outcomes = nil
	}
	if s.cluster.answered != nil {
		s.cluster.answered(s.rank, r, &a)
	}
	return a, nil
}

func (s *standIn) obey(ctx context.Context, order perf.Order) (reply perf.Reply) {
	const messages = 100
	if order.Kind == perf.Open {
		s.settings = order.Settings
		s.cards = map[perf.FlowID]int{}
	}
	if order.Kind == perf.Begin && s.settings.Test == perf.PingPong {
		s.decide(ctx, order)
	}
	reply.Flows = make([]perf.FlowReply, len(order.Flows))
	for i, flow := range order.Flows {
		own, o := &reply.Flows[i], s.outcomes[s.cards[flow.ID]]
		switch order.Kind {
		case perf.Open:
			s.cards[flow.ID] = flow.Device
			own.Address = &perf.Address{Buffer: efa.Remote{Addr: uint64(s.rank), RKey: uint32(flow.Device)}}
		case perf.Run:
			own.Posted = messages
			if o.Error != "" && !o.FromPartner {
				own.Error = &perf.FlowError{Text: o.Error, Unfinished: o.Unfinished}
			}
		case perf.Collect:
			seconds := float64(messages*s.settings.Sizes[0]) / float64(o.Sent)
			own.Tally = perf.Tally{Messages: messages, Elapsed: time.Duration(seconds * 1e9)}
			if s.settings.Test == perf.PingPong {
				t := o.RoundTrip
				own.Tally.Elapsed = 100 * time.Millisecond
				own.Tally.RoundTrip = &perf.RoundTrip{Min: t.P50, P50: t.P50, P90: t.P50, P99: t.P99, P999: t.P99, Max: t.P99}
			}
			reply.Elapsed = max(reply.Elapsed, own.Tally.Elapsed)
		}
	}
	return reply
}

// decide makes up the round's outcomes, once an order has told the partners.
func (s *standIn) decide(ctx context.Context, order perf.Order) {
	a := assignment{Round: int(s.cluster.round.Load())}
	for _, flow := range order.Flows {
		a.Tasks = append(a.Tasks, task{s.cards[flow.ID], cardID{int(flow.Peer.Buffer.Addr), int(flow.Peer.Buffer.RKey)}})
	}
	s.outcomes = map[int]outcome{}
	for i, o := range s.measure(ctx, a) {
		s.outcomes[a.Tasks[i].Card] = o
	}
}

func (s *standIn) measure(ctx context.Context, a assignment) []outcome {
	outcomes := make([]outcome, len(a.Tasks))
	for i, t := range a.Tasks {
		part := Rate(1)
		for _, id := range []cardID{{s.rank, t.Card}, t.Partner} {
			if speed, ok := s.cluster.speed[id]; ok {
				part = min(part, speed)
			}
		}
		if part == 0 {
			outcomes[i].Error = "request 0 failed: response timeout"
			continue
		}
		outcomes[i] = outcome{
			Sent: part * fullSpeed, RoundTrip: RoundTrip{30 * time.Microsecond, 50 * time.Microsecond},
			Counters: Counters{Sent: new(uint64(1000)), Dropped: new(uint64(0))},
		}
	}
	if s.cluster.measured != nil {
		s.cluster.measured(ctx, s.rank, a, outcomes)
	}
	return outcomes
}

func (*standIn) close() {}

// suspects has a line like "3 efa_1 slow" for each, with " or partner" if it may be either.
func suspects(r *Report) (lines []string) {
	for _, s := range r.Suspects {
		line := fmt.Sprint(s.Rank, " ", s.Device, " ", s.Kind)
		if s.EitherEnd {
			line += " or partner"
		}
		lines = append(lines, line)
	}
	return lines
}
