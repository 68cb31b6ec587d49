package engine

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/efa-go/verbs/efa"
)

const (
	// maxSendQueues is the most send queues of one card. All processes share a device's QPs.
	maxSendQueues = 8
	// createInterval is the time between tries to create a QP.
	createInterval = 100 * time.Millisecond
)

// card is one local device. Peers address its receiver, whose QP number never changes.
// Requests are posted to its current send queue. A retired queue takes no new requests,
// and is destroyed once its requests have completed or must be taken back.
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

	retiredAt instant // when current last became nil
	triedAt   instant // when the latest try to create a queue began
	creating  bool

	blocked []*path // waiting for room in the current queue, oldest first
	// busyPaths counts the paths with transfers' requests in flight, and stalledPaths those
	// of them that were stalled at the last tick.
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

// Close frees what open made, even if open failed. No command may be running.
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

// tick retires, destroys and replaces queues as needed, and reports whether it must run again.
func (c *card) tick(now instant) bool {
	if q := c.current; q != nil && q.inFlight > 0 {
		if s := q.summarize(now); s.mustTakeBack || s.halfStalled {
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
	c.retiredAt = c.engine.now()
	c.current, c.retired, q.quietSince = nil, append(c.retired, q), c.retiredAt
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
			c.createFailed(err)
		}
		c.unblock()
	})
}

// createFailed handles a failure to create a queue. If the device is out of QPs, it evicts
// the oldest retired queue, and tick tries again until Timeout. After that, or on any
// other error, the blocked paths fail.
func (c *card) createFailed(err error) {
	e := c.engine
	if errors.Is(err, syscall.ENOMEM) {
		if len(c.retired) > 0 {
			c.retired[0].evicted = true
		}
		if e.now()-c.retiredAt < e.cfg.Timeout {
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
