package efa

// Two kinds of completion claim no entry of their CQ, and so can be lost: those of unsolicited
// writes, and those of a raw QP. Poll reports the losses that it can see.

import (
	"fmt"
	"syscall"

	"github.com/efa-go/verbs"
)

const causeOverflow = "unsolicited writes overran the CQ, and completions are lost; " +
	"replace it and its QPs, with more Entries or a lower limit on the writers"

// watchForOverflow has Poll look at the ring itself when the CQ seems empty. Before release 59,
// libefa does not say where the ring is. The caller holds cq.mu.
func (cq *CQ) watchForOverflow() {
	ring := new(verbs.EFACQAttr)
	if cq.pollable && cq.ctx.attr.VendorPartID != firstPart && verbs.EFAQueryCQ(cq.raw, ring, sizeOf(ring)) == nil {
		cq.queue.Watch(ring)
	}
}

// checkLosses ends a Poll that found nothing.
func (cq *CQ) checkLosses(dst []WC) (int, error) {
	if count := cq.queue.TakeForeign(); count > 0 {
		return 0, &Error{Op: opPoll, Errno: syscall.EINVAL, Cause: fmt.Sprintf("dropped %d completions of a QP that "+
			"CreateQP did not make, which a Direct CQ cannot read; give a raw QP another CQ", count)}
	}
	if !cq.queue.Lapped() {
		return 0, nil
	}
	// The ring may only have filled up since the poll.
	dropped := cq.readAhead(1)
	if dropped == 0 && !cq.queue.HasForeign() && len(cq.backlog) == 0 {
		cq.overflowed = true
		cq.pollable = false
	}
	return cq.pollBacklog(dst)
}

// hasNews reports whether Poll has something to return that may raise no event.
func (cq *CQ) hasNews() bool {
	return len(cq.backlog) > 0 || cq.overflowed || cq.queue.HasForeign() || cq.pollable && cq.queue.Lapped()
}
