package engine

import (
	"fmt"
	"slices"

	"github.com/efa-go/verbs/efa"
)

// failed handles the request at index of b, which has failed.
func (t *Transfer) failed(b *batch, index uint64, class errorClass, err error) {
	p, link := b.path, t.link.protocol
	switch class {
	case badRequest:
		t.Fail(fmt.Errorf("%v: %w", p, err))
	case badKey:
		t.Fail(fmt.Errorf("%w: %v: %w", ErrRevoked, p, err))
	case noQP: // most likely a fence for another peer, which is no fault of the path
		p.answered()
		if link.ExpectsToWork(p.remote, b.generation) {
			p.refusal = err
		}
	default:
		p.requestFailed(class, err)
	}
	// An old target's number may have passed to another QP, which refuses in other ways.
	if t.spec.Op == efa.OpRead && (class == noQP || class == badKey || class == refused) {
		link.ReadRefused(p.remote, b.generation)
	}
	t.requeue(b, index, class == noQP)
}

// requeue queues a request that did not succeed to be posted again, unless t is ending. One that
// was interrupted comes back in halves, so that it finishes however often that happens.
func (t *Transfer) requeue(b *batch, index uint64, interrupted bool) {
	p, c := b.path, b.chunk(index)
	p.release(1, c.len)
	t.inFlight--
	if t.spec.Op == efa.OpWrite {
		t.unsettled = true
		t.link.protocol.WriteFailed(p.remote, b.generation)
	}
	t.chunks++
	if interrupted && c.len >= 2*leastChunk {
		head, tail := c.cut(c.len / 2)
		t.retries = append(t.retries, tail, head)
		t.chunks++
	} else {
		t.retries = append(t.retries, c)
	}
	if t.err == nil {
		p.card.counts[Retries]++
		t.enqueue(c.len)
		if p.health == down {
			t.avoid(p)
		}
	}
	t.proceed()
}

func (t *Transfer) avoid(p *path) {
	if !slices.Contains(t.failedOn, p) {
		t.failedOn = append(t.failedOn, p)
		t.link.failing[t] = struct{}{}
		t.link.checkTransfers = true
	}
}

func (t *Transfer) forgetFailures() {
	if t.failedOn != nil {
		t.failedOn = nil
		delete(t.link.failing, t)
	}
}

// mayUse reports whether t may post on p while p is up. Once p has failed a request of t,
// t avoids it until a request succeeds elsewhere. So t ends even if p fails every request
// but answers every probe.
func (t *Transfer) mayUse(p *path) bool {
	return (t.notifying || p.card.has(t.spec.Op)) && !slices.Contains(t.failedOn, p)
}

// mayYetUse reports whether t may post on p, now or after a probe. It may not if p is
// known to have failed since t started.
func (t *Transfer) mayYetUse(p *path) bool {
	return t.mayUse(p) && (p.health != down || p.failedAt < t.started)
}
