package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/efa-go/verbs/efa"
)

const (
	// maxSendQueues bounds an Engine's share of a device's QPs, which all processes draw on.
	maxSendQueues = 8
	// createInterval lies between two tries to get a QP.
	createInterval = 100 * time.Millisecond
)

// card is one device. Peers address its receiver, whose QP number never changes.
// Requests leave through a send queue, which is replaced to take them back.
type card struct {
	engine   *Engine
	index    int
	dev      *efa.Context
	pd       *efa.PD
	receiver receiver
	sendOps  efa.SendOps
	depth    int // of a send queue

	current *sendQueue   // takes new work; nil while it is being replaced
	retired []*sendQueue // oldest first
	// The card has lacked a current queue since lackingSince, and last asked for one at triedAt.
	lackingSince, triedAt instant
	creating              bool

	blocked []*path // wait for room in the current queue, and have nothing in flight
	// busyPaths have transfers' requests in flight, and stalledPaths are those that were
	// stalled at the last tick.
	busyPaths, stalledPaths int
	stats                   Stats
}

func (c *card) open() error {
	attr, err := c.dev.QueryDevice()
	if err != nil {
		return err
	}
	efaAttr, err := c.dev.QueryEFADevice()
	if err != nil {
		return err
	}
	c.depth = min(efaAttr.MaxSQWR, attr.MaxQPWR, attr.MaxCQE)
	if c.pd, err = c.dev.AllocPD(); err != nil {
		return err
	}
	if err := c.receiver.open(c); err != nil {
		return err
	}
	c.sendOps = c.receiver.qp.SendOps()
	c.current, err = newSendQueue(c)
	return err
}

// Close frees what open made, or the part of it that it got to. No command is running.
func (c *card) Close() error {
	c.engine.mu.Lock()
	queues := c.queues()
	for _, q := range queues {
		q.stopPolling()
	}
	c.engine.mu.Unlock()
	return errors.Join(CloseAll(queues), c.receiver.Close(), c.pd.Close())
}

func (c *card) queues() []*sendQueue {
	if c.current == nil {
		return slices.Clone(c.retired)
	}
	return append(slices.Clone(c.retired), c.current)
}

// has reports whether the device and the loaded rdma-core can start op.
func (c *card) has(op efa.Op) bool {
	return op == efa.OpSend || op == efa.OpRead && c.sendOps&efa.SendOpRDMARead != 0 || op == efa.OpWrite && c.sendOps&efa.SendOpRDMAWrite != 0
}

// block has p try again when the current queue has room.
func (c *card) block(p *path) {
	if !p.blocked {
		p.blocked, c.blocked = true, append(c.blocked, p)
		c.engine.startTimer()
	}
}

// unblock wakes the paths that have waited longest, as many as there is room for.
func (c *card) unblock() {
	for room := c.current.room(); room > 0 && len(c.blocked) > 0; room-- {
		p := c.blocked[0]
		c.blocked[0], c.blocked = nil, c.blocked[1:]
		p.blocked = false
		if p.probeWanted {
			p.probe()
		}
		p.link.markChanged()
	}
}

// tick retires and destroys the queues that call for it, and reports whether it must run again.
func (c *card) tick(now instant) bool {
	if q := c.current; q != nil && q.inFlight > 0 {
		if s := q.survey(now); s.unwanted || s.clogged {
			c.retire(q)
		}
	}
	for _, q := range c.retired {
		if !q.destroying && q.mayDestroy(now) {
			q.destroy()
		}
	}
	if len(c.blocked) > 0 && now-c.triedAt >= createInterval {
		c.replace()
	}
	c.unblock()
	return len(c.blocked) > 0 || slices.ContainsFunc(c.retired, func(q *sendQueue) bool { return !q.destroying })
}

// retire sends new work to a fresh queue in place of q.
func (c *card) retire(q *sendQueue) {
	if q != c.current {
		return
	}
	c.lackingSince = c.engine.now()
	c.current, c.retired, q.quietSince = nil, append(c.retired, q), c.lackingSince
	c.replace()
	c.engine.startTimer()
}

// replace starts making a current queue, if there is none.
func (c *card) replace() {
	e := c.engine
	switch {
	case c.current != nil || c.creating:
		return
	case len(c.retired) >= maxSendQueues:
		c.retired[0].evicted = true
		return
	}
	c.creating, c.triedAt = true, e.now()
	e.command(func() {
		q, err := newSendQueue(c)
		e.mu.Lock()
		defer e.unlock()
		c.creating, c.current = false, q
		if err != nil {
			c.noQueue(err)
		}
		c.unblock()
	})
}

// noQueue handles a failure to make a queue. A device that is out of QPs gets back one
// of ours, or else a Timeout to find one.
func (c *card) noQueue(err error) {
	e := c.engine
	if errors.Is(err, syscall.ENOMEM) {
		if len(c.retired) > 0 {
			c.retired[0].evicted = true
		}
		if e.now()-c.lackingSince < e.cfg.Timeout {
			return
		}
	}
	blocked := c.blocked
	c.blocked = nil
	for _, p := range blocked {
		p.blocked, p.probeWanted = false, false
		p.fail(localFault, fmt.Errorf("this host has no QP to send with: %w", err), e.now())
	}
}

// queuePair is a prepared QP with a CQ to itself.
type queuePair struct {
	cq   *efa.CQ
	qp   *efa.QP
	qkey uint32
}

// open makes the two. After a failure Close frees what was made.
func (q *queuePair) open(c *card, entries int, cfg efa.QPConfig) (err error) {
	if c.engine.cfg.Direct {
		q.cq, err = c.dev.CreateCQEx(efa.CQExConfig{Entries: entries, Direct: true})
	} else {
		q.cq, err = c.dev.CreateCQ(efa.CQConfig{Entries: entries})
	}
	if err != nil {
		return err
	}
	cfg.SendCQ, cfg.RecvCQ = q.cq, q.cq
	if q.qp, err = c.pd.CreateQP(cfg); err != nil {
		return err
	}
	// A qkey of its own keeps out the peers of an earlier QP with this number.
	q.qkey = uint32(rand.Int32())
	return q.qp.Prepare(efa.PrepareConfig{QKey: q.qkey})
}

func (q *queuePair) Close() error {
	if err := q.qp.Close(); err != nil {
		return err
	}
	return q.cq.Close()
}
