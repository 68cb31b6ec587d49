package srdnet

// The device reports whether each send has arrived, and send.go repeats those that have not.
// So this protocol does not acknowledge data. It acknowledges only the end of a stream. A closed
// connection is kept until then, since once it is forgotten its peer's messages get a reset.

import (
	"math/rand/v2"
	"net"
)

// newConn makes a connection that is about to dial or to be accepted.
func (e *endpoint) newConn(remote addr) (*conn, error) {
	p, err := e.connect(remote.endpointID)
	if err != nil {
		return nil, err
	}
	c := &conn{
		e: e, peer: p, local: addr{e.dev.id, listenerURLPort}, remote: remote,
		in: newReassembly(e.cfg.ReadBuffer), mustSend: true, lastHeard: e.now,
	}
	c.readable.L = &e.mu
	c.writable.L = &e.mu
	for c.id == 0 || e.conns[c.id] != nil {
		c.id = connID(rand.Uint64())
	}
	e.conns[c.id] = c
	e.openConns++
	p.conns++
	return c, nil
}

func (c *conn) dialing() bool { return c.remoteID == 0 }

// receive handles an open or a data message.
func (c *conn) receive(h *header, payload []byte) {
	if c.dialing() {
		c.remoteID = h.from
		c.maxPayload = min(int(h.maxMessage), c.e.dev.maxMessage) - headerSize
		c.readable.Broadcast()
	}
	c.sendLimit = max(c.sendLimit, h.limit)
	c.mustSend = c.mustSend || h.flags&flagProbe != 0
	if h.flags&flagFinAck != 0 && c.toldFlags&flagFin != 0 {
		c.finAcked = true
		c.writable.Broadcast()
	}
	last := h.flags&flagFin != 0
	switch {
	case c.closedHere(): // lastHeard is not updated, so a peer cannot keep c alive past the time-out
		c.discarded = c.discarded || len(payload) > 0
		c.in.ended = c.in.ended || last
	case c.in.put(h.offset, payload, last):
		c.lastHeard = c.e.now
		if c.in.readable() || c.in.complete() {
			c.readable.Broadcast()
		}
	default:
		c.abort(errProtocol)
	}
	c.update()
}

func (c *conn) flags() (f flags) {
	if c.fin {
		f |= flagFin
	}
	if c.in.complete() || c.closedHere() && c.in.ended {
		f |= flagFinAck
	}
	if c.mustProbe {
		f |= flagProbe
	}
	return f
}

// sendable is how many bytes the next message would carry.
func (c *conn) sendable() int {
	if c.fin || c.e.closed() {
		return 0
	}
	return int(min(uint64(min(len(c.unsent), c.maxPayload)), c.sendLimit-c.sent))
}

// hasMessage reports whether c has something to send. A wider window alone counts only once it
// has grown by a quarter.
func (c *conn) hasMessage() bool {
	return c.mustSend || c.sendable() > 0 || c.flags()&^c.toldFlags != 0 || c.in.limit()-c.toldLimit >= c.in.window/4
}

// nextMessage fills s with what c has to say.
func (c *conn) nextMessage(s *send) {
	h := c.e.header(kindData, c.remoteID, c.id)
	if c.dialing() {
		h.kind = kindOpen
		h.to = connID(c.remote.instance)
	}
	h.flags = c.flags()
	h.urlPort = c.local.urlPort
	h.offset = c.sent
	h.limit = c.in.limit()
	h.encode(s.bytes)
	c.toldFlags = h.flags &^ flagProbe
	c.toldLimit = h.limit
	c.mustSend = false
	c.mustProbe = false

	n := copy(s.bytes[headerSize:], c.unsent[:c.sendable()])
	s.sge.Length = uint32(headerSize + n)
	s.hasFin = c.fin
	c.sent += uint64(n)
	c.unsent = c.unsent[n:]
	c.inFlight++
	if n == 0 {
		return
	}
	c.undelivered++
	if len(c.unsent) == 0 {
		c.writable.Broadcast()
	}
}

// arrived notes that the peer's card has s.
func (c *conn) arrived(s *send) {
	c.finArrived = c.finArrived || s.hasFin
	if s.sge.Length > headerSize {
		c.undelivered--
		if c.closedHere() { // so a slow link is not taken for a silent one
			c.lastHeard = c.e.now
		}
	}
	if c.closers > 0 && !c.owesPeer() {
		c.writable.Broadcast()
	}
}

// update must be called after every change of c's state. It queues c to send, or forgets it if
// it is closed and has nothing left to do.
func (c *conn) update() {
	switch {
	case c.err != nil:
	case c.e.closed() && !c.owesPeer():
		c.abort(net.ErrClosed)
	case c.hasMessage():
		if !c.readyNode.Listed() {
			c.peer.ready.Push(c, &c.readyNode)
			c.e.schedule(c.peer)
		}
	case !c.closed || !c.finAcked || c.inFlight > 0: // it is still in use
	case c.discarded: // send a reset, since the peer's Write may be waiting for a window
		c.abort(net.ErrClosed)
	default:
		c.fail(net.ErrClosed)
	}
}

// abort is fail, with a reset to tell the peer.
func (c *conn) abort(err error) {
	if c.err == nil && !c.dialing() {
		c.e.queueReset(c.peer, reset{to: c.remoteID, from: c.id})
	}
	c.fail(err)
}

// fail ends the exchange of messages. What has arrived can still be read.
func (c *conn) fail(err error) {
	if c.err != nil {
		return
	}
	e := c.e
	c.err = err
	delete(e.conns, c.id)
	if c.local.urlPort == listenerURLPort {
		e.opens.end(c.remoteID, reasonNone)
	} else {
		delete(e.urlPorts, c.local.urlPort)
	}
	if c.closed {
		e.openConns--
	}
	if c.owesPeer() {
		e.losses.add(c)
	}
	c.peer.ready.Remove(&c.readyNode)
	c.peer.conns--
	e.releaseIfUnused(c.peer)
	c.unblock()
	e.released.Broadcast()
	if c.backlogNode.Listed() && !c.in.readable() && !c.in.complete() { // it has nothing for Accept
		e.listener.backlog.Remove(&c.backlogNode)
		c.close()
	}
}
