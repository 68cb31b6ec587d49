package check

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"
)

const (
	// maxUnidentified bounds the connections that have not yet said who they are.
	maxUnidentified = 512
	// lateAfter is when rank 0 says which ranks it is waiting for.
	lateAfter = 10 * time.Second
)

// member is a rank as rank 0 knows it.
type member struct {
	hello
	// connection is nil if the rank never came.
	*connection
	// lost says why the rank takes no further part.
	lost *fault
}

// rendezvous admits the ranks of one job.
type rendezvous struct {
	config   *Config
	deadline time.Time
	// complete is closed when every rank has come.
	complete chan struct{}

	mu      sync.Mutex
	members []member
	absent  int
	started bool
}

func newRendezvous(c *Config) *rendezvous {
	return &rendezvous{config: c, deadline: time.Now().Add(c.Wait), complete: make(chan struct{}), members: make([]member, c.Ranks), absent: c.Ranks}
}

// greet drops a connection that is not one of this job's ranks. Nothing else comes of it.
func (r *rendezvous) greet(ctx context.Context, conn net.Conn, patience time.Duration) {
	c, timeout := newConnection(conn), r.config.Timeout
	m, err := c.receive(ctx, patience)
	if err != nil {
		c.close()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// Either answer is the connection's first and is short, so it does not block.
	if refusal := r.refusal(m); refusal != "" {
		c.send(message{Refusal: refusal}, timeout)
		c.close()
		return
	}
	c.send(message{Patience: max(time.Until(r.deadline), 0) + timeout}, timeout)
	place := &r.members[m.Hello.Rank]
	if place.connection != nil {
		place.close() // the rank was started again
	} else if r.absent--; r.absent == 0 {
		close(r.complete)
	}
	*place = member{hello: m.Hello.printable(), connection: c}
}

func (r *rendezvous) refusal(m message) string {
	h, c := m.Hello, r.config
	switch {
	case m.Protocol != protocol || h == nil || len(h.Cards) > maxCards:
		return "it runs another version of efa check; run the same one on all hosts"
	case h.Job != c.Job:
		return "it belongs to another job; give all ranks the same --job, and each job its own --rendezvous"
	case h.Ranks != c.Ranks || h.Rank < 0 || h.Rank >= c.Ranks:
		return fmt.Sprintf("its job has %d ranks; give all ranks the same --size", c.Ranks)
	case r.started:
		return "it has begun without this rank; start the ranks closer together, or raise --wait"
	case r.members[h.Rank].connection != nil && !r.members[h.Rank].hasEnded():
		return fmt.Sprintf("it has a rank %d already, on %s; give each host its own --rank", h.Rank, r.members[h.Rank].Host)
	}
	return ""
}

func (h hello) printable() hello {
	h.Host, h.Error = printable(h.Host, maxName), printable(h.Error, maxText)
	for i := range h.Cards {
		card := &h.Cards[i]
		card.Name, card.Error = printable(card.Name, maxName), printable(card.Error, maxText)
	}
	return h
}

// await returns the members when all have come or the time is up, and admits no more.
func (r *rendezvous) await(ctx context.Context) []member {
	late, deadline := time.After(lateAfter), time.After(time.Until(r.deadline))
	for waiting := true; waiting; {
		select {
		case <-late:
			r.config.Observer.Waiting(r.absentRanks())
		case <-r.complete:
			waiting = false
		case <-deadline:
			waiting = false
		case <-ctx.Done():
			waiting = false
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.started = true
	for rank := range r.members {
		switch m := &r.members[rank]; {
		case m.connection == nil && ctx.Err() != nil:
			m.lost = &fault{Missing, "had not joined when the check was interrupted", ""}
		case m.connection == nil:
			m.lost = &fault{Missing, fmt.Sprint("did not join within ", r.config.Wait), ""}
		case m.Error != "" || len(m.Cards) == 0:
			m.lost = &fault{Failed, "has no card to check", m.Error}
		}
	}
	return r.members
}

func (r *rendezvous) absentRanks() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var ranks []int
	for rank, m := range r.members {
		if m.connection == nil {
			ranks = append(ranks, rank)
		}
	}
	return listRanks(ranks)
}
