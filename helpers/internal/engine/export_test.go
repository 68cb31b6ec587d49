package engine

import "github.com/efa-go/verbs/efa"

// SendQP returns the QP that the first card posts on.
func (e *Engine) SendQP() *efa.QP {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.cards[0].current.qp
}

// HoldPollers keeps the pollers of an idle Engine parked, so that a benchmark can do their
// work on its own goroutine, with Reap.
func (e *Engine) HoldPollers() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.cards {
		c.current.parked = false
	}
}

// Reap does what the pollers would, until the CQs are empty.
func (e *Engine) Reap() {
	for _, c := range e.cards {
		for n := batchSize; n == batchSize; {
			n, _ = c.current.cq.Poll(c.current.wcs[:])
			e.mu.Lock()
			c.current.complete(c.current.wcs[:n])
			e.unlock()
		}
	}
}
