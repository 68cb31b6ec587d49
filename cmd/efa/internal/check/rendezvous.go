package check

import (
	"context"
	"fmt"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/crew"
	"github.com/efa-go/verbs/helpers"
)

// lateAfter is when rank 0 says which ranks it is waiting for.
const lateAfter = 10 * time.Second

// member is a rank as rank 0 knows it.
type member struct {
	hello
	// lost says why the rank takes no further part.
	lost *fault
}

func (c *Config) openGroup(ctx context.Context) (helpers.Group, error) {
	return crew.Open(ctx, "check", helpers.GroupConfig{Rank: c.Rank, Size: c.Ranks, Rendezvous: c.Rendezvous, Job: c.Job, Timeout: c.Timeout})
}

// meet returns the members when all have come or the time is up, and admits no more.
func meet(ctx context.Context, c *Config, leader *crew.Leader) []member {
	start := time.Now()
	absentAfter := func(wait time.Duration, ranks int) (absent []int) {
		ctx, cancel := context.WithDeadline(ctx, start.Add(wait))
		defer cancel()
		for rank := range ranks {
			if leader.Await(ctx, rank) != nil {
				absent = append(absent, rank)
			}
		}
		return absent
	}
	if absent := absentAfter(min(lateAfter, c.Wait), c.Ranks); len(absent) > 0 && c.Wait > lateAfter && ctx.Err() == nil {
		c.Observer.Waiting(listRanks(absent))
		absentAfter(c.Wait, c.Ranks)
	}
	absentAfter(c.Timeout, 1) // rank 0's own cards get that long, however short the wait
	leader.Start()

	members := make([]member, c.Ranks)
	for rank := range members {
		m := &members[rank]
		var h hello
		switch {
		case !leader.Came(rank) && ctx.Err() != nil:
			m.lost = &fault{Missing, "had not joined when the check was interrupted", ""}
		case !leader.Came(rank):
			m.lost = &fault{Missing, fmt.Sprintf("did not join within %v (%s)", c.Wait, c.SizeSource), ""}
		case leader.Hello(rank, &h) != nil || len(h.Cards) > maxCards:
			m.lost = &fault{Failed, "runs another version of efa check", ""}
		default:
			m.hello = h.printable()
			if m.Error != "" || len(m.Cards) == 0 {
				m.lost = &fault{Failed, "has no card to check", m.Error}
			}
		}
	}
	return members
}

func (h hello) printable() hello {
	h.Host = crew.Printable(h.Host, maxName)
	h.Error = crew.Printable(h.Error, maxText)
	for i := range h.Cards {
		card := &h.Cards[i]
		card.Name = crew.Printable(card.Name, maxName)
		card.Kind = crew.Printable(card.Kind, maxName)
		card.Error = crew.Printable(card.Error, maxText)
	}
	return h
}
