package check

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/efatest"
)

const fullSpeed Rate = 12.5e9

// cluster is a job whose ranks are goroutines, which meet over loopback TCP and make their
// figures up.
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

	listener net.Listener
	report   *Report
	others   sync.WaitGroup
	verdicts []Verdict
	errs     []error
}

func newCluster(t testing.TB, ranks, cards int) *cluster {
	c := &cluster{cards: cards, verdicts: make([]Verdict, ranks), errs: make([]error, ranks)}
	c.listener = efatest.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	c.Config = Config{Ranks: ranks, Rendezvous: c.listener.Addr().String(), Wait: efatest.Patience, Observer: c}
	c.Rounds, c.MinPercentOfMedian, c.Duration, c.Timeout = 3, 70, time.Millisecond, efatest.Patience
	return c
}

func (*cluster) Waiting(string)        {}
func (*cluster) RoundStarted(int, int) {}
func (c *cluster) Judged(r *Report)    { c.report = r }

func (c *cluster) configOf(rank int) Config {
	config := c.Config
	config.Rank, config.Host, config.Meter = rank, fmt.Sprintf("ip-10-0-%d-%d.ec2.internal", 100+rank/200, 10+rank%200), standIn{c, rank}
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
	c.verdicts[0], c.errs[0] = coordinate(ctx, &config, c.listener)
	c.others.Wait()
	return c.report
}

func (c *cluster) run(t testing.TB) *Report {
	report := c.runUntil(t.Context())
	require.NoError(t, c.errs[0])
	return report
}

// connect joins as a rank that the test then plays by hand.
func (c *cluster) connect(t testing.TB, rank int) *connection {
	conn := newConnection(efatest.Must(net.Dial("tcp", c.Rendezvous))(t))
	t.Cleanup(conn.close)
	h := hello{Rank: rank, Ranks: c.Ranks, Host: "by-hand", offer: standIn{c, rank}.open()}
	conn.send(message{Hello: &h}, efatest.Patience)
	return conn
}

type standIn struct {
	cluster *cluster
	rank    int
}

func (s standIn) open() (o offer) {
	for card := range s.cluster.cards {
		o.Cards = append(o.Cards, cardInfo{Name: fmt.Sprint("efa_", card), Caps: uint32(efa.CapRDMARead | efa.CapRDMAWrite), SendBytes: 8928})
	}
	if s.cluster.offered != nil {
		s.cluster.offered(s.rank, &o)
	}
	return o
}

func (s standIn) measure(ctx context.Context, a assignment) []outcome {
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

func (standIn) listen(netip.Addr, time.Duration) (uint16, error) { return 0, nil }

func (standIn) close() {}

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
