package protocol

import (
	"time"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

const (
	// Window is the most numbered messages of a link that are on their way at once.
	Window = 128
	// maxEarly bounds how far a message may be ahead of the next to be handled. Credit and the
	// limit on leases keep a peer far below it.
	maxEarly = 1 << 20
)

// noPath stands for the path of a message that has not been posted.
const noPath = -1

// channel delivers numbered messages in order, once each. The card says whether a message
// arrived, so the process acknowledges none.
type channel struct {
	reachable bool // the peer's end exists, so a message that arrives is not dropped

	outbox   []outgoing // from the first message that the peer's card may lack, at outbox[head]
	head     int
	unposted int // nothing before outbox[unposted] waits to be posted
	nextSeq  uint32

	heartbeatDue, aliveDue bool

	expected uint32
	early    map[uint32]wire.Message
	// missing says that a card has acknowledged the expected message, and has not yet passed it on.
	missing      bool
	missingSince time.Duration
}

type outgoing struct {
	message           wire.Message
	posted, delivered bool
	path              int // of the last post
	postedAt          time.Duration
	call              *Call // of a notice
}

// pending returns the messages that do not yet count as sent.
func (c *channel) pending() []outgoing { return c.outbox[c.head:] }

// windowEnd returns the index of the first message in the outbox that must wait for earlier ones.
func (c *channel) windowEnd() int { return min(len(c.outbox), c.head+Window) }

// Reachable reports whether the peer's end is known to exist, and the link is not over.
func (c *channel) Reachable() bool { return c.reachable }

// Sending reports whether a message has yet to reach the peer's card.
func (c *channel) Sending() bool {
	return c.reachable && (len(c.pending()) > 0 || c.heartbeatDue || c.aliveDue)
}

func (l *Link) send(m wire.Message) { l.sendFor(nil, m) }

func (l *Link) sendFor(call *Call, m wire.Message) {
	if l.closeSent || l.over {
		return
	}
	m.Seq = l.nextSeq
	l.nextSeq++
	l.outbox = append(l.outbox, outgoing{message: m, path: noPath, call: call})
	l.driver.Changed()
}

// HasMessage reports whether a message waits to be posted, and which path it had best avoid.
func (c *channel) HasMessage() (avoid int, ok bool) {
	if !c.reachable {
		return noPath, false
	}
	if c.heartbeatDue || c.aliveDue {
		return noPath, true
	}
	for ; c.unposted < c.windowEnd(); c.unposted++ {
		if o := &c.outbox[c.unposted]; !o.posted {
			return o.path, true
		}
	}
	return noPath, false
}

// TakeMessage returns the message that HasMessage has just found, for the driver to post on path.
func (l *Link) TakeMessage(path int) wire.Message {
	switch {
	case l.aliveDue:
		l.aliveDue = false
		return wire.Message{Kind: wire.Alive, Seq: l.nextSeq - uint32(len(l.pending()))}
	case l.heartbeatDue:
		l.heartbeatDue = false
		return wire.Message{Kind: wire.Heartbeat}
	}
	o := &l.outbox[l.unposted]
	o.posted = true
	o.path = path
	o.postedAt = l.host.now
	return o.message
}

// find returns the index of a message that the peer's card is not known to have, or -1.
func (c *channel) find(seq uint32) int {
	back := c.nextSeq - seq
	if back == 0 || back > uint32(len(c.pending())) || c.outbox[len(c.outbox)-int(back)].delivered {
		return -1
	}
	return len(c.outbox) - int(back)
}

// Undelivered says that a post of a numbered message failed, or was taken back.
func (l *Link) Undelivered(seq uint32) {
	if i := l.find(seq); i >= 0 {
		l.repeat(i)
	}
}

func (l *Link) repeat(i int) {
	l.outbox[i].posted = false
	l.unposted = min(l.unposted, i)
	l.driver.Changed()
}

func (l *Link) repeatOverdue() {
	for i := l.head; i < l.windowEnd(); i++ {
		if o := &l.outbox[i]; o.posted && !o.delivered && l.host.now-o.postedAt >= repeatTime {
			l.repeat(i)
		}
	}
}

// Delivered says that the peer's card has a numbered message. A notice counts as sent once it
// has all earlier ones too.
func (l *Link) Delivered(seq uint32) {
	i := l.find(seq)
	if i < 0 {
		return
	}
	l.outbox[i].posted = true
	l.outbox[i].delivered = true
	if i != l.head {
		return
	}
	for len(l.pending()) > 0 && l.outbox[l.head].delivered {
		call := l.outbox[l.head].call
		l.outbox[l.head].call = nil
		l.head++
		call.notified()
	}
	l.compact()
	l.sendNotices()
	l.sendResetIfIdle()
	l.checkOver()
	if l.Sending() {
		l.driver.Changed()
	}
}

// compact moves the pending messages to the front of the outbox, once they are the smaller part.
func (c *channel) compact() {
	c.unposted = max(c.unposted, c.head)
	if c.head < len(c.pending()) {
		return
	}
	n := copy(c.outbox, c.pending())
	clear(c.outbox[n:])
	c.outbox = c.outbox[:n]
	c.unposted -= c.head
	c.head = 0
}

func (l *Link) receiveNumbered(m *wire.Message) {
	if ahead := m.Seq - l.expected; ahead != 0 {
		if ahead < maxEarly { // for a repeat of a handled message, ahead wraps to far more
			l.keepEarly(m)
			l.noteAcknowledged(m.Seq - Window + 1)
		}
		return
	}
	l.missing = false
	l.expected++
	l.handle(m)
	for len(l.early) > 0 {
		next, ok := l.early[l.expected]
		if !ok {
			return
		}
		delete(l.early, l.expected)
		l.expected++
		l.handle(&next)
	}
}

// noteAcknowledged says that this host's cards have acknowledged every message before seq.
func (l *Link) noteAcknowledged(seq uint32) {
	if int32(seq-l.expected) > 0 && !l.missing {
		l.missing = true
		l.missingSince = l.host.now
		l.driver.Changed()
	}
}

// checkMissing ends the link if a card has failed with a message in it. The peer has forgotten
// that message, so no later one could ever be handled.
func (l *Link) checkMissing() {
	if l.missing && l.host.now-l.missingSince-answerTime >= l.host.timeout {
		l.missing = false
		l.stopAndReport(errMessageLost)
	}
}

func (c *channel) keepEarly(m *wire.Message) {
	if c.early == nil {
		c.early = map[uint32]wire.Message{}
	}
	c.early[m.Seq] = *m
}
