package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efa"
)

// The defaults keep 8 MiB in flight with RDMA, which is over 160 µs at 400 Gbit/s.
const (
	rdmaSize, rdmaDepth = 512 * size.KiB, 16
	sendSize, sendDepth = 8 * size.KiB, 256
)

var errInterrupted = errors.New("was interrupted")

// coordinator is rank 0, once the ranks have met.
type coordinator struct {
	Settings
	members      []member
	measurements []Measurement
}

// coordinate closes the listener, which is nil for a job of one rank. Rank 0's own cards
// join as the others do, through a pipe.
func coordinate(ctx context.Context, c *Config, listener net.Listener) (Verdict, error) {
	meeting := newRendezvous(c)
	near, far := net.Pipe()
	ownDone := make(chan struct{})
	go func() {
		defer close(ownDone)
		_, _ = participate(ctx, c, c.Meter.open(), far) // the report says how it went
	}()
	if listener != nil { // first, since finding rank 0's own cards may hang in the driver
		defer listener.Close()
		go acceptEach(listener, maxUnidentified, func(conn net.Conn) { meeting.greet(ctx, conn, c.Timeout) })
	}
	meeting.greet(ctx, near, max(c.Wait, c.Timeout))

	co := &coordinator{Settings: c.Settings, members: meeting.await(ctx)}
	co.Traffic = co.withDefaults(co.members)
	plan := newSchedule(co.members, co.Settings)
	co.Rounds = 0
	for co.Rounds < plan.rounds && ctx.Err() == nil {
		c.Observer.RoundStarted(co.Rounds+1, plan.rounds)
		co.runRound(ctx, co.Rounds+1, plan.pairs(co.Rounds))
		co.Rounds++
	}
	report := judge(co.Settings, co.members, co.measurements, ctx.Err() != nil)
	c.Observer.Judged(report)

	co.eachMember(func(_ int, m *member) {
		m.send(message{Verdict: &report.Verdict}, c.Timeout)
		m.close()
	})
	select {
	case <-ownDone:
	case <-time.After(c.Timeout): // it is stuck in the driver
	}
	return report.Verdict, context.Cause(ctx)
}

// withDefaults picks the first of write, read and send that every card has.
func (t Traffic) withDefaults(members []member) Traffic {
	caps, largestSend := ^efa.Caps(0), sendSize
	for _, m := range members {
		for _, card := range m.Cards {
			if card.Error == "" {
				caps, largestSend = caps&card.caps(), min(largestSend, max(card.SendBytes, 1))
			}
		}
	}
	ops := []perf.Op{perf.Write, perf.Read, perf.Send}
	t.Op = cmp.Or(t.Op, ops[slices.IndexFunc(ops, func(op perf.Op) bool { return op.In(caps) })])
	if t.Op == perf.Send {
		t.Size, t.Depth = min(cmp.Or(t.Size, largestSend), largestSend), cmp.Or(t.Depth, sendDepth)
	}
	t.Size, t.Depth = cmp.Or(t.Size, rdmaSize), cmp.Or(t.Depth, rdmaDepth)
	return t
}

// eachMember runs f side by side for the ranks that came.
func (co *coordinator) eachMember(f func(rank int, m *member)) {
	var group sync.WaitGroup
	for rank := range co.members {
		if m := &co.members[rank]; m.connection != nil {
			group.Go(func() { f(rank, m) })
		}
	}
	group.Wait()
}

// runRound keeps a pair's measurement only if both its ranks answered. What a rank saw
// while its partner died says nothing about its cards.
func (co *coordinator) runRound(ctx context.Context, round int, pairs []pair) {
	tasks := make([][]task, len(co.members))
	for _, p := range pairs {
		first := task{Card: p[0].Card, Partner: p[1], First: true}
		if partner := &co.members[p[1].Rank]; p[0].Rank != p[1].Rank {
			first.Address, first.Key = netip.AddrPortFrom(ipOf(partner.conn.RemoteAddr()), partner.Port), partner.Key
		}
		tasks[p[0].Rank] = append(tasks[p[0].Rank], first)
		tasks[p[1].Rank] = append(tasks[p[1].Rank], task{Card: p[1].Card, Partner: p[0]})
	}

	outcomes := make([][]outcome, len(co.members))
	co.eachMember(func(rank int, m *member) {
		if m.hasEnded() && m.lost != nil {
			return
		}
		var err error
		outcomes[rank], err = co.ask(ctx, m, assignment{Round: round, Traffic: co.Traffic, Tasks: tasks[rank]})
		if err != nil && ctx.Err() == nil {
			m.lost = cmp.Or(m.lost, co.describeLoss(err, round))
			m.send(message{Refusal: "this rank " + m.lost.reason}, time.Second) // for when it comes back to life
			m.close()
			<-m.ended
		}
	})
	if ctx.Err() != nil {
		// A launcher signals all ranks at once, and those that got it first are not at fault.
		for rank := range co.members {
			if m := &co.members[rank]; m.lost != nil && m.lost.kind == Interrupted {
				m.lost = nil
			}
		}
	}

	next := make([]int, len(co.members))
	for _, p := range pairs {
		m, answered := Measurement{Round: round}, true
		for i, id := range p {
			if answered = answered && outcomes[id.Rank] != nil; answered {
				o := outcomes[id.Rank][next[id.Rank]]
				m.RoundTrip = cmp.Or(m.RoundTrip, o.RoundTrip)
				m.Ends[i] = End{
					id: id, fromPartner: o.FromPartner, Rank: id.Rank, Device: co.members[id.Rank].Cards[id.Card].Name,
					Sent: o.Sent, Counters: o.Counters, Error: printable(o.Error, maxText), Unfinished: o.Unfinished,
				}
			}
			next[id.Rank]++
		}
		if answered {
			co.measurements = append(co.measurements, m)
		}
	}
}

// ask is also sent to a rank with no task, which so learns that rank 0 is alive.
func (co *coordinator) ask(ctx context.Context, m *member, a assignment) ([]outcome, error) {
	limit := co.roundLimit() + co.Timeout
	m.send(message{Assignment: &a, Patience: limit + 2*co.Timeout}, co.Timeout)
	answer, err := m.receive(ctx, limit)
	switch {
	case err != nil:
		return nil, err
	case answer.Interrupted:
		return nil, errInterrupted
	case len(answer.Outcomes) != len(a.Tasks) || slices.ContainsFunc(answer.Outcomes, func(o outcome) bool { return !o.possible() }):
		return nil, errNonsense
	}
	return answer.Outcomes, nil
}

func (co *coordinator) describeLoss(err error, round int) *fault {
	switch {
	case errors.Is(err, errSilent):
		return &fault{Hung, fmt.Sprintf("hung in round %d: no answer within %v", round, co.roundLimit()+co.Timeout), ""}
	case errors.Is(err, errInterrupted):
		return &fault{Interrupted, fmt.Sprint("was interrupted in round ", round), ""}
	case errors.Is(err, errNonsense):
		return &fault{Failed, fmt.Sprint("sent an impossible result in round ", round), ""}
	}
	return &fault{Died, fmt.Sprint("died, or lost its connection to rank 0, in round ", round), ""}
}
