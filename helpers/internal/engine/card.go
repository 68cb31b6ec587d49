package engine

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
	"github.com/efa-go/verbs/internal/queuepair"
)

const (
	// maxRetired is the most retired send queues of one card. All processes share a device's QPs.
	maxRetired = 8
	// createInterval is the time between tries to create a QP.
	createInterval = 100 * time.Millisecond
)

// card is one local device. Peers send messages to its receiver, whose QP number never changes,
// and reads and writes to its target. Requests are posted to its current send queue. A retired
// queue takes no new requests, and is destroyed once its requests have completed or must be taken back.
type card struct {
	engine   *Engine
	index    int
	dev      *efa.Context
	gid      efa.GID
	pd       *efa.PD
	channel  *efa.CompChannel // of the send queues; nil if the device sends no notifications
	receiver receiver
	targets  targets
	sendOps  efa.SendOps
	depth    int // of a send queue

	current *sendQueue   // takes new work; nil while it is being replaced
	retired []*sendQueue // oldest first

	retiredAt instant // when current last became nil
	triedAt   instant // when the latest try to create a queue began
	creating  bool

	blocked []*path // waiting for room in the current queue, oldest first
	// These count the paths that have transfers' requests in flight and are not stalled, and their bytes.
	busyPaths, bytes int

	posts          uint64 // the number of the latest batch
	oldestFinished uint64 // the lowest number of a batch that had a success since the last tick, or zero
	counts         Counts
}

// open returns the card's first target.
func (c *card) open() (wire.QP, error) {
	attr, err := c.dev.QueryDevice()
	if err != nil {
		return 0, err
	}
	efaAttr, err := c.dev.QueryEFADevice()
	if err != nil {
		return 0, err
	}
	c.depth = min(efaAttr.MaxSQWR, attr.MaxQPWR, attr.MaxCQE) - 1 // so that its one receive does not double the CQ
	if c.gid, err = c.dev.QueryGID(1, 0); err != nil {
		return 0, err
	}
	if c.pd, err = c.dev.AllocPD(); err != nil {
		return 0, err
	}
	slots := int(min(attr.MaxMRSize, math.MaxInt32)-1) / wire.MessageSize
	if err := c.receiver.open(c, min(receiveDepth, efaAttr.MaxRQWR, attr.MaxCQE/4, slots)); err != nil {
		return 0, err
	}
	c.sendOps = c.receiver.QP.SendOps()
	if err := c.openSendQueue(); err != nil {
		return 0, err
	}
	return c.makeTarget()
}

// openSendQueue makes the first send queue, on a channel if the device and rdma-core have them.
func (c *card) openSendQueue() (err error) {
	if c.channel, err = c.dev.CreateCompChannel(); err != nil {
		return err
	}
	c.current, err = newSendQueue(c)
	if !errors.Is(err, errors.ErrUnsupported) {
		c.engine.pollers.Go(c.relayEvents)
		return err
	}
	if err := c.channel.Close(); err != nil {
		return err
	}
	c.channel = nil
	c.current, err = newSendQueue(c)
	return err
}

// openQP makes a QP for messages. Its sends to a frozen process fail in the end, and so leave the queue.
func (c *card) openQP(cfg queuepair.Config) (queuepair.Pair, error) {
	cfg.QP.MaxInlineData = wire.MessageSize
	cfg.Prepare.RNRRetry = efa.RNRRetries(6)
	cfg.Direct = c.engine.Direct
	return queuepair.Open(c.pd, cfg)
}

func addressOf(qp *efa.QP) (wire.QP, error) {
	attr, err := qp.Query()
	return wire.NewQP(qp.Num(), attr.QKey), err
}

// Close frees what open made, even if open failed. No command or poller may be running.
func (c *card) Close() error {
	c.engine.mu.Lock()
	queues := slices.Collect(c.queues)
	c.engine.mu.Unlock()
	return errors.Join(CloseAll(queues), c.channel.Close(), c.targets.Close(), c.receiver.Close(), c.pd.Close())
}

func (c *card) queues(yield func(*sendQueue) bool) {
	for _, q := range c.retired {
		if !yield(q) {
			return
		}
	}
	if c.current != nil {
		yield(c.current)
	}
}

// has reports whether the device and the loaded rdma-core can start a read or a write.
func (c *card) has(op efa.Op) bool {
	if op == efa.OpRead {
		return c.sendOps&efa.SendOpRDMARead != 0
	}
	return c.sendOps&efa.SendOpRDMAWrite != 0
}

// block has p try again when the current queue has room.
func (c *card) block(p *path) {
	if !p.blocked {
		p.blocked = true
		c.blocked = append(c.blocked, p)
		c.engine.startTimer()
	}
}

// unblock wakes the paths that have waited longest, as many as there is room for.
func (c *card) unblock() {
	for room := c.current.room(); room > 0 && len(c.blocked) > 0; room-- {
		p := c.blocked[0]
		c.blocked[0] = nil
		c.blocked = c.blocked[1:]
		p.blocked = false
		if p.probeWanted {
			p.probe()
		}
		p.link.markChanged()
	}
}

// excuseWaitingPaths marks the paths whose requests all wait behind earlier ones that the card
// is completing. Their silence says nothing of their peers.
func (c *card) excuseWaitingPaths() {
	if c.oldestFinished == 0 {
		return
	}
	for q := range c.queues {
		for b := range q.inFlightBatches {
			b.path.excused = true
		}
	}
	for q := range c.queues {
		for b := range q.inFlightBatches {
			b.path.excused = b.path.excused && b.number > c.oldestFinished
		}
	}
	c.oldestFinished = 0
}

// tick retires, destroys and replaces queues as needed, and reports whether it must run again.
func (c *card) tick(now instant) bool {
	if q := c.current; q != nil && q.inFlight > 0 {
		if s := q.summarize(now); s.unwantedSince != 0 || s.halfStalled {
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
	c.current = nil
	c.retired = append(c.retired, q)
	c.replace()
	c.engine.startTimer()
}

// replace starts making a current queue, if there is none.
func (c *card) replace() {
	e := c.engine
	switch {
	case c.current != nil || c.creating:
		return
	case len(c.retired) >= maxRetired:
		c.retired[0].evict()
		return
	}
	c.creating = true
	c.triedAt = e.now()
	e.command(func() {
		q, err := newSendQueue(c)
		e.mu.Lock()
		defer e.unlock()
		c.creating = false
		c.current = q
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
			c.retired[0].evict()
		}
		if e.now()-c.retiredAt < e.Timeout {
			return
		}
	}
	blocked := c.blocked
	c.blocked = nil
	for _, p := range blocked {
		p.blocked = false
		p.probeWanted = false
		p.fail(localFault, fmt.Errorf("this host has no QP to send with: %w", err), e.now())
	}
}
