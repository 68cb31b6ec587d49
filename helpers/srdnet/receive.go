package srdnet

import (
	"context"
	"errors"

	"github.com/efa-go/verbs/efa"
)

const pollBatch = 32

// ending is news that the peer has left a connection.
type ending struct {
	conn *conn
	err  error
}

// receiveLoop is the endpoint's goroutine. It copies each message out and posts its buffer
// again at once, so that a slow reader cannot delay other connections.
func (e *endpoint) receiveLoop() {
	wcs := make([]efa.WC, pollBatch)
	for running := true; running; {
		n, err := e.dev.CQ.Wait(context.Background(), wcs)
		e.mu.Lock()
		if err == nil && !e.stopped {
			err = e.complete(wcs, n)
		}
		if err != nil {
			e.stop(err)
		}
		running = !e.stopped
		e.unlock()
	}
}

// complete handles the first n of wcs. It fails only if the QP has failed.
//
// Completions come in no order, so the news that a peer has left can pass the last bytes that it
// delivered. The CQ is therefore emptied before such a connection ends. That takes a bounded time,
// as nothing is posted meanwhile.
func (e *endpoint) complete(wcs []efa.WC, n int) (err error) {
	for n > 0 {
		if err := e.completeEach(wcs[:n]); err != nil {
			return err
		}
		if len(e.endings) == 0 {
			break
		}
		if n, err = e.dev.CQ.Poll(wcs); err != nil {
			return err
		}
	}
	for _, end := range e.endings {
		if end.conn.dialing() && errors.Is(end.err, errPeerGone) {
			end.err = errNoEndpoint
		}
		end.conn.fail(end.err)
	}
	e.endings = nil
	if len(e.reposts) == 0 {
		return nil
	}
	err = e.dev.QP.PostRecv(e.reposts...)
	e.reposts = e.reposts[:0]
	return err
}

func (e *endpoint) completeEach(wcs []efa.WC) error {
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
		e.reposts = append(e.reposts, efa.Recv(wc.ID, b.sge))
	}
	return nil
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
		e.endings = append(e.endings, ending{c, h.reason.err()})
	case h.kind == kindData:
		e.refuse(&h, source, reasonNone)
	}
}

func (e *endpoint) receiveOpen(h *header, source addr) {
	if e.opens.connected[h.from] {
		return
	}
	if why, ended := e.opens.ended(h.from); ended {
		e.refuse(h, source, why)
		return
	}
	if why := e.refusal(h); why != reasonNone {
		e.opens.end(h.from, why)
		e.refuse(h, source, why)
		return
	}
	c, err := e.newConn(source)
	if err != nil {
		return // with no address handle there is no way to answer, until the open is repeated
	}
	e.opens.connected[h.from] = true
	c.receive(&header{from: h.from, maxMessage: h.maxMessage, limit: h.limit}, nil)
	e.listener.backlog.Push(c, &c.backlogNode)
	e.listener.arrival.Signal()
}

// refusal is reasonNone for an open that may have a connection.
func (e *endpoint) refusal(open *header) reason {
	switch {
	case open.version != wireVersion:
		return reasonVersion
	case uint64(open.to) != e.dev.id.instance:
		return reasonInstance
	case e.listener == nil:
		return reasonNoListener
	case e.listener.backlog.Len() >= e.cfg.Backlog:
		return reasonBacklog
	case e.openConns >= e.cfg.MaxConns:
		return reasonMaxConns
	}
	return reasonNone
}

// refuse answers a message with a reset, if its source can be reached.
func (e *endpoint) refuse(h *header, source addr, why reason) {
	if p, err := e.connect(source.endpointID); err == nil {
		e.queueReset(p, reset{to: h.from, from: h.to, reason: why})
		e.releaseIfUnused(p)
	}
}
