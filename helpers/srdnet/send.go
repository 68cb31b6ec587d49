package srdnet

import (
	"time"

	"github.com/efa-go/verbs/efa"
)

const (
	// postBatch is the most sends of one post, so that the device starts on a long Write while
	// the rest is being copied.
	postBatch = 16

	firstRetryDelay = 50 * time.Microsecond
	maxRetryDelay   = 100 * time.Millisecond
)

// sender shares the send buffers among the peers.
type sender struct {
	sends        []send
	free         []*send
	ready        queue[*peer] // peers with a message to send, served round robin
	blocked      queue[*peer] // used within flush, for the peers that may not take another buffer
	batch        []efa.SendWR
	postErr      error
	queuedResets int
}

// send is a message from its first post until it has arrived, or is given up.
type send struct {
	buffer
	index      uint64
	peer       *peer
	conn       *conn // nil for a reset
	hasFin     bool
	firstPost  ticks
	retryDelay time.Duration
}

func (s *sender) initSends(buffers []buffer) {
	s.sends = make([]send, len(buffers))
	for i, b := range buffers {
		s.sends[i] = send{buffer: b, index: uint64(i)}
		s.free = append(s.free, &s.sends[i])
	}
}

func (s *sender) schedule(p *peer) {
	if !p.scheduled {
		p.scheduled = true
		s.ready.push(p)
	}
}

// mayTakeBuffer reports whether p may have another send buffer. A quarter of them are reserved
// for peers that hold none. Of the other buffers that no other peer holds, p gets a seventh.
// So its share shrinks as more peers go silent; with a fixed share, a few would hold them all.
func (s *sender) mayTakeBuffer(p *peer) bool {
	if p.inFlight == 0 {
		return len(s.free) > 0
	}
	return 6*p.inFlight < len(s.free)-len(s.sends)/4
}

func (e *endpoint) header(k kind, to, from connID) header {
	return header{
		version: wireVersion, kind: k, to: to, from: from,
		maxMessage: uint16(e.dev.maxMessage), gid: e.dev.id.gid, instance: e.dev.id.instance,
	}
}

// flush posts every message that is ready and whose peer may have a buffer.
func (e *endpoint) flush() {
	if e.stopped {
		return
	}
	for e.ready.len() > 0 {
		p := e.ready.pop()
		switch {
		case p.resets.len()+p.ready.Len() == 0:
			p.scheduled = false
		case !e.mayTakeBuffer(p):
			e.blocked.push(p)
		default:
			e.sendNext(p)
			e.ready.push(p)
		}
	}
	e.ready, e.blocked = e.blocked, e.ready
	e.post()
	if e.postErr != nil {
		e.stop(e.postErr)
	}
}

// sendNext adds p's next message to the batch: a reset, or else one from its next connection.
func (e *endpoint) sendNext(p *peer) {
	if p.resets.len() > 0 {
		r := p.resets.pop()
		s := e.takeBuffer(p, nil)
		e.queuedResets--
		p.resetsInFlight++
		h := e.header(kindReset, r.to, r.from)
		h.reason = r.reason
		h.encode(s.bytes)
		s.sge.Length = headerSize
		e.addToBatch(s)
		return
	}
	c := p.ready.Pop()
	if !c.hasMessage() { // its Write has ended, as on a deadline
		return
	}
	s := e.takeBuffer(p, c)
	c.nextMessage(s)
	e.addToBatch(s)
	c.update() // sending does not end c, so this cannot close an address handle that the batch uses
}

func (e *endpoint) takeBuffer(p *peer, c *conn) *send {
	s := e.free[len(e.free)-1]
	e.free = e.free[:len(e.free)-1]
	s.peer = p
	s.conn = c
	s.firstPost = e.now
	s.retryDelay = firstRetryDelay
	p.inFlight++
	return s
}

func (e *endpoint) addToBatch(s *send) {
	to := efa.Dest{AH: s.peer.handle.ah, QPN: s.peer.id.qpn, QKey: s.peer.id.qkey()}
	e.batch = append(e.batch, efa.Send(s.index, to, s.sge))
	if len(e.batch) == postBatch {
		e.post()
	}
}

// post posts the batch. It always fits, since the send queue has a slot for each buffer.
func (e *endpoint) post() {
	if len(e.batch) > 0 && e.postErr == nil {
		e.postErr = e.dev.QP.PostSend(e.batch...)
	}
	e.batch = e.batch[:0]
}

// sendCompleted repeats a failed send until the time-out, unless the peer's QP is gone. A send
// can fail and yet have arrived, so the receiver drops repeats.
func (e *endpoint) sendCompleted(wc *efa.WC) {
	s := &e.sends[wc.ID]
	c := s.conn
	err := wc.Err()
	s.peer.sendErr = err
	switch {
	case err == nil:
		s.peer.arrivals++
		if c != nil && c.err == nil {
			c.arrived(s)
		}
	case !s.wanted():
	case wc.Status == efa.WCRemInvRdReqErr: // no such QP
		if c != nil {
			e.endings = append(e.endings, ending{c, errPeerGone})
		}
	case e.now-s.firstPost >= timeoutTicks:
		if c != nil {
			c.abort(timedOut(e.cfg.Timeout, err))
		}
	default:
		time.AfterFunc(s.retryDelay, func() { e.retry(s) })
		s.retryDelay = min(2*s.retryDelay, maxRetryDelay, e.tickInterval())
		return
	}
	e.freeBuffer(s)
}

// wanted reports whether s is still worth repeating.
func (s *send) wanted() bool { return s.peer.handle != nil && (s.conn == nil || s.conn.err == nil) }

func (e *endpoint) retry(s *send) {
	e.mu.Lock()
	defer e.unlock()
	if s.wanted() {
		e.addToBatch(s)
	} else {
		e.freeBuffer(s)
	}
}

func (e *endpoint) freeBuffer(s *send) {
	p, c := s.peer, s.conn
	s.peer = nil
	s.conn = nil
	e.free = append(e.free, s)
	p.inFlight--
	if c == nil {
		p.resetsInFlight--
	} else {
		c.inFlight--
		c.update()
	}
	e.releaseIfUnused(p)
}
