package srdnet

import (
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/fifo"
)

// These limit the resets that wait to be sent, to one peer and to all. Past a limit, a new
// reset is dropped, and its peer finds out by its next probe or times out.
const (
	maxPeerResets = 4096
	maxResets     = 16 * maxPeerResets
)

// peer is another Endpoint. It is kept while it has a connection, a reset or a send in flight.
type peer struct {
	id     endpointID
	handle *handle // nil once only sends in flight are left
	conns  int

	ready     fifo.List[conn] // connections with a message to send, served round robin
	resets    queue[reset]
	scheduled bool // in sender.ready

	inFlight       int // send buffers that it holds
	resetsInFlight int
	lastReset      ticks
	sendErr        error  // of the send that completed last
	arrivals       uint64 // sends that have succeeded
}

// handle is the address handle that the peers on one card share.
type handle struct {
	ah    *efa.AH
	peers int
}

type reset struct {
	to, from connID
	reason   reason
}

// connect returns the peer, and makes it and its address handle if need be. The caller must
// then give it a connection or a reset, or call releaseIfUnused.
func (e *endpoint) connect(id endpointID) (*peer, error) {
	p := e.peers[id]
	if p != nil && p.handle != nil {
		return p, nil
	}
	h := e.handles[id.gid]
	if h == nil {
		ah, err := e.dev.pd.CreateAH(id.gid)
		if err != nil {
			return nil, err
		}
		h = &handle{ah: ah}
		e.handles[id.gid] = h
	}
	if p == nil {
		p = &peer{id: id}
		e.peers[id] = p
	}
	p.handle = h
	h.peers++
	return p, nil
}

func (e *endpoint) queueReset(p *peer, r reset) {
	if p.resets.len() < maxPeerResets && e.queuedResets < maxResets {
		p.resets.push(r)
		e.queuedResets++
		p.lastReset = e.now
		e.schedule(p)
	}
}

// releaseIfUnused disconnects a peer with no connection, once its resets have arrived or timed out.
func (e *endpoint) releaseIfUnused(p *peer) {
	if p.conns == 0 && (p.resets.len()+p.resetsInFlight == 0 || e.now-p.lastReset >= timeoutTicks) {
		e.disconnect(p)
	}
}

// disconnect drops a peer's resets and its share of the address handle. Closing the handle
// makes the device fail the sends that wait for a silent card, which frees their buffers.
func (e *endpoint) disconnect(p *peer) {
	e.queuedResets -= p.resets.len()
	p.resets = queue[reset]{}
	if h := p.handle; h != nil {
		p.handle = nil
		h.peers--
		if h.peers == 0 {
			_ = h.ah.Close() // if the device is failing, closing the PD will say so
			delete(e.handles, p.id.gid)
			e.released.Broadcast()
		}
	}
	if p.inFlight == 0 {
		delete(e.peers, p.id)
	}
}
