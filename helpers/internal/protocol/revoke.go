package protocol

import (
	"time"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

// revoker closes leases and regions at the peer.
type revoker struct {
	lastLease uint64

	// confirmations has the revocations with MustConfirm, starting at the oldest that still waits.
	confirmations     []confirmation
	firstConfirmation uint64 // how many came before those
	// patientUntil holds off the deadlines while the peer works through more than a window of them.
	patientUntil time.Duration

	// What is due goes out before the next target. A peer with no target can do no harm, so
	// nothing piles up for one that has died.
	leasesDue, regionsDue ranges
	resetDue              bool
	resetLeases           uint64
}

type confirmation struct {
	deadline time.Duration
	done     func(error) // nil once it waits no more
}

// NewLease returns the number of a new lease.
func (l *Link) NewLease() uint64 {
	l.lastLease++
	return l.lastLease
}

// CloseLease calls done once no request can reach memory through the lease.
func (l *Link) CloseLease(lease uint64, done func(error)) {
	l.revoke(wire.RevokeLeases, wire.Range{First: lease, Last: lease}, done)
}

func (l *Link) revoke(kind wire.Kind, r wire.Range, done func(error)) {
	switch {
	case l.peerStopped || l.over:
		l.fence(l.inUse(), done)
	case l.exposed():
		l.send(wire.Message{Kind: kind, Flags: wire.MustConfirm, Range: r})
		l.confirmations = append(l.confirmations, confirmation{l.host.now + confirmTime, done})
		l.driver.Changed()
	case kind == wire.RevokeLeases:
		l.leasesDue.add(r)
		done(nil)
	default:
		l.regionsDue.add(r)
		done(nil)
	}
}

func (l *Link) handleRevoked(m *wire.Message) {
	if len(l.confirmations) > Window {
		l.patientUntil = l.host.now + confirmTime
	}
	if i := m.Count - l.firstConfirmation; i < uint64(len(l.confirmations)) {
		l.endConfirmation(int(i), l.asked)
	}
}

// endConfirmation finishes a revocation once generations are fenced.
func (l *Link) endConfirmation(i int, generations []wire.Generation) {
	done := l.confirmations[i].done
	l.confirmations[i].done = nil
	for len(l.confirmations) > 0 && l.confirmations[0].done == nil {
		l.confirmations = l.confirmations[1:]
		l.firstConfirmation++
	}
	if done != nil {
		l.fence(generations, done)
	}
}

func (l *Link) expireConfirmations() {
	for len(l.confirmations) > 0 && l.host.now >= max(l.confirmations[0].deadline, l.patientUntil) {
		l.endConfirmation(0, l.inUse())
	}
}

func (l *Link) stopAwaitingConfirmations() {
	for len(l.confirmations) > 0 {
		l.endConfirmation(0, l.inUse())
	}
}

func (l *Link) sendDue() {
	l.sendReset()
	for _, r := range l.leasesDue {
		l.send(wire.Message{Kind: wire.RevokeLeases, Range: r})
	}
	for _, r := range l.regionsDue {
		l.send(wire.Message{Kind: wire.RevokeRegions, Range: r})
	}
	l.leasesDue = nil
	l.regionsDue = nil
}

func (l *Link) sendReset() {
	if l.resetDue && l.stopped == nil {
		l.resetDue = false
		l.send(wire.Message{Kind: wire.Reset, Count: l.resetLeases})
	}
}

// sendResetIfIdle sends a reset that is due once no other message is pending, so that resets do not
// pile up for a dead peer. It should go early: it fails all that the peer starts before it arrives.
func (l *Link) sendResetIfIdle() {
	if len(l.pending()) == 0 {
		l.sendReset()
	}
}
