package engine

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/efa-go/verbs/efa"
)

const (
	// spinTime is how long a CQ is polled before a sleep, which covers a round trip.
	spinTime = 50 * time.Microsecond
	// longestSleep is the time between polls of a device that sends no notifications.
	longestSleep = time.Millisecond
)

// poller is the one goroutine that reads the CQs of all send queues with requests in flight.
// Their completions are handled under one lock, so more pollers would only spin on more cores.
type poller struct {
	engine  *Engine
	wakeups chan struct{}
	quit    chan struct{}
	done    chan struct{}
	// These are the goroutine's own. One buffer for all queues stays in the CPU's cache.
	busy []*sendQueue
	wcs  [batchSize]efa.WC

	hasHanded atomic.Bool
	// These are guarded by the Engine's lock.
	handed   []*sendQueue // for busy
	claiming bool         // a caller will poll the next queue that needs it
	claimed  *sendQueue
}

func (p *poller) start(e *Engine) {
	p.engine = e
	p.wakeups = make(chan struct{}, 1)
	p.quit = make(chan struct{}, 1)
	p.done = make(chan struct{})
	go p.run()
}

// stop may be repeated.
func (p *poller) stop() {
	select {
	case p.quit <- struct{}{}:
	default:
	}
	<-p.done
}

func (p *poller) wake() {
	select {
	case p.wakeups <- struct{}{}:
	default:
	}
}

func (p *poller) hand(q *sendQueue) {
	p.handed = append(p.handed, q)
	p.hasHanded.Store(true)
	p.wake()
}

func (p *poller) run() {
	defer close(p.done)
	var quietSince time.Time
	for {
		progress := p.pollAll()
		switch {
		case progress:
			quietSince = time.Time{}
		case len(p.busy) > 0 && quietSince.IsZero():
			quietSince = time.Now()
		case len(p.busy) > 0 && time.Since(quietSince) < spinTime:
			runtime.Gosched()
		case !p.sleep():
			return
		}
	}
}

// pollAll reads each busy CQ once, and reports whether anything happened.
func (p *poller) pollAll() (progress bool) {
	if p.hasHanded.Load() {
		progress = true
		p.engine.mu.Lock()
		p.busy = append(p.busy, p.handed...)
		p.handed = slices.Delete(p.handed, 0, len(p.handed))
		p.hasHanded.Store(false)
		p.engine.mu.Unlock()
	}
	p.busy = slices.DeleteFunc(p.busy, func(q *sendQueue) bool {
		n, err := q.CQ.Poll(p.wcs[:])
		if n == 0 && err == nil && !q.destroyed.Load() {
			return false
		}
		progress = true
		return !q.reap(p.wcs[:n], err)
	})
	return progress
}

// sleep returns when a CQ may have a completion. It reports false if the poller must stop.
func (p *poller) sleep() bool {
	var timeout <-chan time.Time
	for _, q := range p.busy {
		armed := q.card.channel != nil && q.CQ.Notify() == nil
		if !armed && timeout == nil {
			timeout = time.After(longestSleep)
		}
	}
	if p.pollAll() { // a completion from before the arming raises no event
		p.wake()
	}
	select {
	case <-p.wakeups:
	case <-timeout:
	case <-p.quit:
		return false
	}
	return true
}

// relayEvents wakes the poller for each event of c's channel, until that closes or fails.
func (c *card) relayEvents() {
	for {
		if _, err := c.channel.Next(context.Background()); err != nil {
			c.channelEnded(err)
			return
		}
		c.engine.poller.wake()
	}
}

// channelEnded gives up c's queues, unless the Engine's Close is what ended the channel.
func (c *card) channelEnded(err error) {
	e := c.engine
	e.mu.Lock()
	defer e.unlock()
	if e.closing {
		return
	}
	for q := range c.queues {
		q.breakDown(err)
	}
}

// startPolling makes sure that a goroutine reads q's CQ, after a post.
func (q *sendQueue) startPolling() {
	if q.polled {
		return
	}
	q.polled = true
	if p := &q.card.engine.poller; p.claiming && p.claimed == nil {
		p.claimed = q
	} else {
		p.hand(q)
	}
}

// unlockAndClaim is unlock for a caller that is about to wait for one request. It returns the queue
// that the caller must pollBriefly, which saves two goroutine switches, or nil.
func (e *Engine) unlockAndClaim() *sendQueue {
	p := &e.poller
	p.claiming = true
	e.advance()
	q := p.claimed
	p.claiming = false
	p.claimed = nil
	e.mu.Unlock()
	return q
}

// pollBriefly spins for completions on a caller's goroutine, and leaves the rest to the poller.
// It does nothing for a nil q.
func (q *sendQueue) pollBriefly() {
	if q == nil {
		return
	}
	for start := time.Now(); ; runtime.Gosched() {
		n, err := q.CQ.Poll(q.wcs[:])
		if n == 0 && err == nil && time.Since(start) < spinTime {
			continue
		}
		more := q.reap(q.wcs[:n], err)
		if more {
			e := q.card.engine
			e.mu.Lock()
			e.poller.hand(q)
			e.mu.Unlock()
		}
		return
	}
}

// reap handles the result of a read of the CQ, and reports whether the caller must read it again.
func (q *sendQueue) reap(wcs []efa.WC, err error) (more bool) {
	e := q.card.engine
	e.mu.Lock()
	defer e.unlock()
	switch {
	case q.destroyed.Load() || e.closed:
		q.polled = false
	case err != nil:
		q.polled = false
		q.breakDown(err)
	default:
		q.complete(wcs)
		e.advance()
		q.polled = q.inFlight > 0
	}
	return q.polled
}

// breakDown retires a queue whose CQ can no longer be read.
func (q *sendQueue) breakDown(err error) {
	if !q.destroying {
		q.broken = err
		q.card.retire(q)
	}
}
