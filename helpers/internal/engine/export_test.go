package engine

import (
	"github.com/efa-go/verbs/efa"
)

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
func (e *Engine) Reap(wcs []efa.WC) {
	for _, c := range e.cards {
		for n := batchSize; n == batchSize; {
			n, _ = c.current.cq.Poll(wcs[:batchSize])
			e.mu.Lock()
			c.current.complete(wcs[:n])
			e.unlock()
		}
	}
}
