package check

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/crew"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
)

// The defaults keep 8 MiB in flight with RDMA, which is over 160 µs at 400 Gbit/s.
const (
	rdmaSize, rdmaDepth = 512 * size.KiB, 16
	sendSize, sendDepth = 8 * size.KiB, 256
)

// coordinator is rank 0, once the ranks have met.
type coordinator struct {
	Settings
	leader  *crew.Leader
	members []member
}

// coordinate closes the group. Rank 0's own cards take part as the others do, on a goroutine
// of their own, since finding them may hang in the driver.
func coordinate(ctx context.Context, c *Config, group helpers.Group) (Verdict, error) {
	defer group.Close()
	leader := crew.Lead(group, ending{Refusal: "it has begun without this rank; start the ranks closer together, or raise --wait"})
	ownDone := make(chan struct{})
	go func() {
		defer close(ownDone)
		_, _ = participate(ctx, c, group, c.Meter.open()) // the report says how it went
	}()

	co := &coordinator{Settings: c.Settings, leader: leader, members: meet(ctx, c, leader)}
	co.Traffic = co.withDefaults(co.members)
	plan := newPlan(co.Settings, co.members)
	for round := 1; ctx.Err() == nil; round++ {
		pairs := plan.next()
		if len(pairs) == 0 {
			if solos := plan.solos(); solos != nil {
				plan.recordSolos(co.runRound(ctx, round-1, solos))
				pairs = plan.next()
			}
		}
		if len(pairs) == 0 || ctx.Err() != nil {
			break
		}
		c.Observer.RoundStarted(round, plan.first.rounds)
		plan.record(co.runRound(ctx, round, pairs))
	}
	report := plan.report(ctx.Err() != nil)
	c.Observer.Judged(report)

	for rank := range co.members {
		leader.Dismiss(rank, ending{Verdict: report.Verdict})
	}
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
				caps &= card.caps()
				largestSend = min(largestSend, max(card.SendBytes, 1))
			}
		}
	}
	ops := []perf.Op{perf.Write, perf.Read, perf.Send}
	t.Op = cmp.Or(t.Op, ops[slices.IndexFunc(ops, func(op perf.Op) bool { return op.In(caps) })])
	if t.Op == perf.Send {
		t.Size = min(cmp.Or(t.Size, largestSend), largestSend)
		t.Depth = cmp.Or(t.Depth, sendDepth)
	}
	t.Size = cmp.Or(t.Size, rdmaSize)
	t.Depth = cmp.Or(t.Depth, rdmaDepth)
	return t
}
