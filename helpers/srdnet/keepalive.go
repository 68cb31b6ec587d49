package srdnet

import "time"

// ticks is the endpoint's clock, which counts the calls of tick. So handling a message needs no
// time.Now, and a pause of this process does not count as a peer's silence.
type ticks uint64

const (
	timeoutTicks ticks = 16 // in Config.Timeout
	probeTicks   ticks = 5  // of silence before each probe
)

func (e *endpoint) tickInterval() time.Duration { return e.cfg.Timeout / time.Duration(timeoutTicks) }

// tick probes the quiet connections, and fails those that have been silent for the time-out.
func (e *endpoint) tick() {
	e.mu.Lock()
	defer e.unlock()
	if e.stopped {
		return
	}
	e.ticker.Reset(e.tickInterval())
	e.now++
	if e.now%timeoutTicks == 0 {
		e.opens.age()
	}
	for _, c := range e.conns {
		switch silence := e.now - c.lastHeard; {
		case silence >= timeoutTicks:
			c.fail(timedOut(e.cfg.Timeout, c.peer.sendErr))
		case silence%probeTicks == 0 && !c.dialing():
			c.mustProbe = true
			c.update()
		}
	}
	for _, p := range e.peers {
		e.releaseIfUnused(p)
	}
}
