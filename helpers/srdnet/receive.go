package srdnet

import (
	"context"

	"github.com/efa-go/verbs/efa"
)

const pollBatch = 32

// receiveLoop is the endpoint's goroutine. It copies each message out and posts its buffer
// again at once, so that a slow reader cannot delay other connections.
func (e *endpoint) receiveLoop() {
	wcs, wrs := make([]efa.WC, pollBatch), make([]efa.RecvWR, 0, pollBatch)
	for running := true; running; {
		n, err := e.dev.cq.Wait(context.Background(), wcs)
		e.mu.Lock()
		if err == nil && !e.stopped {
			err = e.complete(wcs[:n], wrs)
		}
		if err != nil {
			e.stop(err)
		}
		running = !e.stopped
		e.unlock()
	}
}

// complete handles completions, with wrs as scratch space. It fails only if the QP has failed.
func (e *endpoint) complete(wcs []efa.WC, wrs []efa.RecvWR) error {
	for i := range wcs {
		wc := &wcs[i]
		if !wc.IsRecv() {
			e.sendCompleted(wc)
			continue
		}
		b := &e.dev.recvs[wc.ID]
		switch {
		case wc.Status == efa.WCWRFlushErr:
			return wc.Err()
		case wc.Status == efa.WCSuccess && wc.Opcode == efa.WCRecv: // and not an RDMA write's immediate
			e.dispatch(b.bytes[:wc.ByteLen], wc.SrcQPN)
		}
		wrs = append(wrs, efa.Recv(wc.ID, b.sge))
	}
	if len(wrs) == 0 {
		return nil
	}
	return e.dev.qp.PostRecv(wrs...)
}

func (e *endpoint) dispatch(message []byte, srcQPN uint32) {
	h, payload, ok := decode(message)
	if !ok {
		return
	}
	source := addr{endpointID{h.gid, srcQPN, h.instance}, h.urlPort}
	if h.kind == kindOpen {
		e.receiveOpen(&h, source)
		return
	}
	c := e.conns[h.to]
	known := c != nil && (c.dialing() || c.remoteID == h.from)
	switch {
	case known && h.kind == kindData:
		c.receive(&h, payload)
	case known:
		c.fail(h.reason.err())
	case h.kind == kindData:
		e.refuse(&h, source, reasonNone)
	}
}

func (e *endpoint) receiveOpen(h *header, source addr) {
	switch l := e.listener; {
	case h.version != wireVersion:
		e.refuse(h, source, reasonVersion)
	case uint64(h.to) != e.dev.id.instance:
		e.refuse(h, source, reasonInstance)
	case e.accepted[h.from]: // a repeat
	case l == nil:
		e.refuse(h, source, reasonNoListener)
	case l.backlog.len() >= e.cfg.Backlog:
		e.refuse(h, source, reasonBacklog)
	case e.openConns >= e.cfg.MaxConns:
		e.refuse(h, source, reasonMaxConns)
	default:
		c, err := e.newConn(source)
		if err != nil {
			return // with no address handle there is no way to answer
		}
		e.accepted[h.from] = true
		c.receive(&header{from: h.from, maxMessage: h.maxMessage, limit: h.limit}, nil)
		l.backlog.push(c)
		l.arrival.Signal()
	}
}

// refuse answers a message with a reset, if its source can be reached.
func (e *endpoint) refuse(h *header, source addr, why reason) {
	if p, err := e.connect(source.endpointID); err == nil {
		e.queueReset(p, reset{to: h.from, from: h.to, reason: why})
		e.releaseIfUnused(p)
	}
}
