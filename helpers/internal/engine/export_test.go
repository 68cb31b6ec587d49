package engine

import (
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// SendQP returns the QP that the first card posts on.
func (e *Engine) SendQP() *efa.QP {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.cards[0].current.QP
}

// HoldPollers keeps the poller of an idle Engine asleep, so that a benchmark can do its
// work on its own goroutine, with Reap.
func (e *Engine) HoldPollers() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.cards {
		c.current.polled = true
	}
}

// Reap does what the poller would, until the CQs are empty.
func (e *Engine) Reap() {
	for _, c := range e.cards {
		for n := batchSize; n == batchSize; {
			n, _ = c.current.CQ.Poll(e.poller.wcs[:])
			if n > 0 {
				e.mu.Lock()
				c.current.complete(e.poller.wcs[:n])
				e.unlock()
			}
		}
	}
}

// Receiver returns where the first card takes messages, and the id of a link's messages.
func (e *Engine) Receiver() (gid efa.GID, qp wire.QP, link wire.LinkID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for link = range e.links {
		break
	}
	return e.cards[0].gid, e.cards[0].receiver.address, link
}

// TargetQP returns the first card's target. No fence may be under way.
func (e *Engine) TargetQP() *efa.QP { return e.cards[0].targets.live }
