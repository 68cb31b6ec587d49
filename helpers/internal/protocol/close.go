package protocol

import (
	"slices"
	"time"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

// closing is the end of a link. Each side stops its calls, and sends Close once their requests
// have ended. So one side's Close asks for the other's, and confirms it.
type closing struct {
	stopped     error // why this side takes no more calls
	closeSent   bool
	closeBy     time.Duration // when this side stops waiting for the peer
	closed      func(error)   // the caller of Close, while it waits for the peer
	peerStopped bool          // its Close has arrived

	refused   bool // the peer does not know the link
	refusedAt time.Duration

	over bool // nothing more is sent or received
}

// Close fails the calls, and tells the peer. It calls done once nothing that the peer has
// started can land. It reports false if the peer is not waited for, as it holds no target.
// The message to it may then take until the link is Over.
func (l *Link) Close(done func(error)) (waits bool) {
	waits = l.peerStopped || l.over || l.exposed()
	l.closed = done
	if l.peerStopped || l.over || !l.exposed() {
		l.stopWaitingForPeer()
	}
	l.reachable = !l.over // if the peer's end does not exist yet, a refusal will tell it
	l.stop(ErrLinkClosed)
	return waits
}

// Stopped reports whether the link takes no more calls.
func (l *Link) Stopped() bool { return l.stopped != nil }

// Over reports whether the link has closed, and has no more to say.
func (l *Link) Over() bool { return l.over }

func (l *Link) stop(reason error) {
	if l.stopped == nil {
		l.stopped = reason
		l.failCalls(reason)
		l.sendClose()
	}
}

func (l *Link) sendClose() {
	if l.stopped == nil || l.moving > 0 || l.closeSent {
		return
	}
	l.send(wire.Message{Kind: wire.Close, Count: l.noticesTaken, Written: l.takeWritten()})
	l.closeSent = true
	l.closeBy = l.host.now + confirmTime
}

func (l *Link) handleClose(m *wire.Message) {
	l.peerStopped = true
	// A program that closes as soon as it has a notice must not fail the call that sent it.
	for _, c := range slices.Clone(l.calls) {
		if c.Announced() && c.notice <= m.Count {
			c.notified()
		}
	}
	l.stopWaitingForPeer()
	l.stopAndReport(ErrPeerClosed)
	l.checkOver()
}

func (l *Link) stopAndReport(reason error) {
	if l.stopped == nil {
		l.stop(reason)
		l.driver.Gone(reason)
	}
}

func (l *Link) stopWaitingForPeer() {
	l.stopAwaitingConfirmations()
	if done := l.closed; done != nil {
		l.closed = nil
		l.fence(l.inUse(), done)
	}
}

// refuse takes a Refusal. It confirms nothing, and messages that the peer sent before it may
// still wait on another card.
func (l *Link) refuse() {
	if !l.refused {
		l.refused = true
		l.refusedAt = l.host.now
		l.driver.Changed()
	}
}

// Unreachable says that no path can deliver a message now, so that no confirmation will come.
func (l *Link) Unreachable() {
	if l.closeSent {
		l.end()
	} else {
		l.stopAwaitingConfirmations()
	}
}

func (l *Link) tickClose() {
	if l.refused && l.host.now-l.refusedAt >= LastWordsTime {
		l.end()
		l.stopAndReport(ErrPeerClosed)
	}
	if l.closeSent && l.host.now >= l.closeBy {
		l.end()
	}
}

func (l *Link) checkOver() {
	if l.closeSent && len(l.pending()) == 0 && l.closed == nil {
		l.end()
	}
}

func (l *Link) end() {
	if l.over {
		return
	}
	l.over = true
	l.channel = channel{}
	l.stopWaitingForPeer()
	l.driver.Changed()
}

// Discard ends a link whose other end is known not to exist, so that Close needs no fence.
func (l *Link) Discard() {
	l.peerStopped = true
	l.end()
}
