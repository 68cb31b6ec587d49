package engine

import (
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/protocol"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// postMessages posts what the protocol has to say, for as long as some path takes it.
func (l *Link) postMessages() {
	for {
		avoid, ok := l.protocol.HasMessage()
		if !ok {
			return
		}
		p := l.messagePath(avoid)
		if p == nil {
			return
		}
		m := l.protocol.TakeMessage(p.index)
		l.messagesAt = p.index
		if m.Kind == wire.Heartbeat { // they take turns, to test every path
			l.messagesAt++
		}
		p.postMessage(&m, false)
	}
}

// messagePath returns the path on which a message would wait least, or nil. Among equals it keeps
// to one, so that messages seldom overtake each other, and wake one of the peer's pollers.
func (l *Link) messagePath(avoid int) (best *path) {
	paths := l.usable()
	for i := range paths {
		p := paths[(l.messagesAt+i)%len(paths)]
		switch {
		case !p.takesMessage():
		case p.index != avoid && p.card.bytes == 0:
			return p
		case best == nil || best.index == avoid || p.index != avoid && p.backlog() < best.backlog():
			best = p
		}
	}
	return best
}

// takesMessage reports whether p has room for a message. Transfers leave a quarter of the queue,
// and messages leave half of that for paths that have none in flight.
func (p *path) takesMessage() bool {
	q := p.card.current
	switch {
	case !p.ready():
		return false
	case q.room() == 0:
		p.card.block(p)
		return false
	}
	return p.messages == 0 || p.messages <= protocol.Window && q.room() > q.depth/8
}

func (p *path) postMessage(m *wire.Message, isProbe bool) {
	q := p.card.current
	m.Link = p.link.outbound
	m.GID = p.card.gid
	m.Receiver = p.card.receiver.address
	b, id := q.newBatch(p, 1)
	b.kind = m.Kind
	b.seq = m.Seq
	b.isProbe = isProbe
	p.becomeBusy()
	p.messages++
	q.message[0] = efa.SendWR{ID: id, Flags: efa.SendSignaled, Dest: p.link.peer.Cards[p.remote].Receiver.Via(p.ah), Inline: m.Encode(&q.inline)}
	if err := q.QP.PostSend(q.message[:]...); err != nil {
		q.fail(id, localFault, err)
		return
	}
	q.startPolling()
}

// probe sends a message that asks only for an acknowledgement, unless one is in flight.
func (p *path) probe() {
	l, c := p.link, p.card
	p.probeWanted = false
	switch {
	case p.probedAt != 0 || !l.protocol.Reachable():
		return
	case p.ah == nil:
		p.resolve()
		return
	case c.current.room() == 0:
		p.probeWanted = true
		c.block(p)
		return
	}
	m := wire.Message{Kind: wire.Probe}
	if p.crossing != nil {
		m = wire.Message{Kind: p.crossing.kind(), Card: uint8(c.index)}
	}
	p.probedAt = l.engine.now()
	p.postMessage(&m, true)
}

// messageEnded counts b's message as no longer in flight.
func (p *path) messageEnded(b *batch) {
	if b.isProbe {
		p.probedAt = 0
	}
	p.messages--
	p.checkIdle()
	if p.link.protocol.Sending() {
		p.link.markChanged()
	}
}

func (p *path) messageSucceeded(b *batch) {
	p.answered()
	p.messageEnded(b)
	switch {
	case b.kind == wire.Notice:
		p.card.counts[Notices]++
	case b.isProbe || b.kind == wire.Heartbeat:
		p.card.counts[Probes]++
	}
	if b.kind.Numbered() {
		p.link.protocol.Delivered(b.seq)
		p.checkLinkIsKnown(b.kind)
	}
	if b.isProbe {
		p.probeAnswered()
	}
}

// checkLinkIsKnown sends a probe after a Hello, and now and then after a notice. A card acknowledges
// messages for a link that its process has closed, and only a probe says where to send the refusal.
func (p *path) checkLinkIsKnown(sent wire.Kind) {
	if sent != wire.Hello && sent != wire.Notice {
		return
	}
	l := p.link
	now := l.engine.now()
	if sent == wire.Hello || now-l.checkedAt >= protocol.HeartbeatInterval {
		l.checkedAt = now
		p.probe()
	}
}

func (p *path) probeAnswered() {
	if p.crossing.isMutual() {
		p.setHealth(up)
	} else {
		p.awaitReply()
	}
}

func (p *path) messageFailed(b *batch, class errorClass, err error) {
	probedAt := p.probedAt
	p.messageEnded(b)
	switch {
	case class == noReceive: // the path works, and the protocol repeats the message in a while
		p.answered()
		if b.isProbe {
			p.probeAnswered()
		}
	case b.isProbe:
		p.fail(class, err, probedAt)
	default:
		p.requestFailed(class, err)
		p.repeatMessage(b)
	}
}

func (p *path) repeatMessage(b *batch) {
	if b.kind.Numbered() {
		p.card.counts[Retries]++
		p.link.protocol.Undelivered(b.seq)
	}
}
