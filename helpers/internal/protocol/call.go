package protocol

import (
	"container/list"
	"slices"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

// Caller is the driver's record of a Call. Its methods may call Rest and End.
type Caller interface {
	// Fail has the call post no more, and end once its requests have. It may be repeated.
	Fail(err error)
	// Notified says that the call's notice is sent.
	Notified()
}

// Call is a read, a write or a notice. The driver calls Begin, posts its requests, calls Rest
// once they have all ended, calls Notify if it has a tag, and last End.
type Call struct {
	Caller Caller
	// Region and Lease are from the record of the peer's memory. A mere notice has neither.
	Region, Lease uint64

	index      int // in link.calls
	leaseIndex int // in link.byLease[Lease]
	moving     bool
	ended      bool
	onRest     []func(error)

	tag    uint64
	queued *list.Element // in link.queued
	notice uint64        // its place among the link's notices, once it has one
}

// Announced reports whether c's notice has a number. It is then delivered, whatever becomes of c.
func (c *Call) Announced() bool { return c.notice != 0 }

// notified does nothing for a nil call.
func (c *Call) notified() {
	if c != nil && !c.ended {
		c.Caller.Notified()
	}
}

// Begin adds c to the link, unless that has stopped or c's memory is revoked.
func (l *Link) Begin(c *Call) error {
	switch {
	case l.stopped != nil:
		return l.stopped
	case l.closedLeases.contains(c.Lease) || l.closedRegions.contains(c.Region):
		return ErrRevoked
	}
	c.index = len(l.calls)
	l.calls = append(l.calls, c)
	c.moving = true
	l.moving++
	if c.Lease != 0 {
		if l.byLease == nil {
			l.byLease = map[uint64][]*Call{}
		}
		c.leaseIndex = len(l.byLease[c.Lease])
		l.byLease[c.Lease] = append(l.byLease[c.Lease], c)
	}
	l.askForOwedFences()
	return nil
}

// Rest says that c's requests have ended, and that it posts no more.
func (l *Link) Rest(c *Call) {
	if !c.moving {
		return
	}
	c.moving = false
	l.moving--
	if c.Lease != 0 {
		l.removeFromLease(c)
	}
	for _, done := range c.onRest {
		done(nil)
	}
	l.sendClose()
}

func (l *Link) removeFromLease(c *Call) {
	calls := l.byLease[c.Lease]
	last := len(calls) - 1
	if last == 0 {
		delete(l.byLease, c.Lease)
		return
	}
	calls[last].leaseIndex = c.leaseIndex
	calls[c.leaseIndex] = calls[last]
	calls[last] = nil
	l.byLease[c.Lease] = calls[:last]
}

// End removes a call that Begin accepted. A notice that has no number yet is withdrawn.
func (l *Link) End(c *Call) {
	l.Rest(c)
	c.ended = true
	if c.tag != 0 {
		l.notifying--
	}
	if c.queued != nil {
		l.queued.Remove(c.queued)
		c.queued = nil
	}
	last := len(l.calls) - 1
	l.calls[last].index = c.index
	l.calls[c.index] = l.calls[last]
	l.calls[last] = nil
	l.calls = l.calls[:last]
}

// Calls returns the calls that have not ended. The slice changes when one does.
func (l *Link) Calls() []*Call { return l.calls }

func (l *Link) failCalls(err error) {
	for _, c := range slices.Clone(l.calls) {
		c.Caller.Fail(err)
	}
}

// movingCalls returns the calls that may still post, and that match.
func (l *Link) movingCalls(match func(*Call) bool) (calls []*Call) {
	for _, c := range l.calls {
		if c.moving && match(c) {
			calls = append(calls, c)
		}
	}
	return calls
}

func (l *Link) handleRevoke(m *wire.Message) {
	var calls []*Call
	within := func(n uint64) bool { return n != 0 && m.Range.First <= n && n <= m.Range.Last }
	switch {
	case m.Kind == wire.RevokeRegions:
		l.closedRegions.add(m.Range)
		calls = l.movingCalls(func(c *Call) bool { return within(c.Region) })
	case m.Range.First == m.Range.Last:
		l.closedLeases.add(m.Range)
		calls = slices.Clone(l.byLease[m.Range.First])
	default:
		l.closedLeases.add(m.Range)
		calls = l.movingCalls(func(c *Call) bool { return within(c.Lease) })
	}
	if m.Flags&wire.MustConfirm != 0 {
		l.confirmAfter(calls)
	}
	for _, c := range calls {
		c.Caller.Fail(ErrRevoked)
	}
}

// confirmAfter sends Revoked once calls are at rest. Their requests for fences are then ahead of it.
func (l *Link) confirmAfter(calls []*Call) {
	number := l.revocationsSeen
	l.revocationsSeen++
	all := newJoin(func(error) {
		l.send(wire.Message{Kind: wire.Revoked, Count: number, Written: l.takeWritten()})
	})
	for _, c := range calls {
		c.onRest = append(c.onRest, all.add())
	}
	all.finish(nil)
}

func (l *Link) handleReset(m *wire.Message) {
	l.closedLeases.add(wire.Range{First: 1, Last: m.Count})
	for _, c := range l.movingCalls(func(*Call) bool { return true }) {
		if l.closedLeases.contains(c.Lease) {
			c.Caller.Fail(ErrRevoked)
		} else {
			c.Caller.Fail(errReset)
		}
	}
}
