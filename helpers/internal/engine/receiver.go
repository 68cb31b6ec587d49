package engine

import (
	"context"
	"errors"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

const receiveDepth = 128

// receiver is the QP that peers address on one card: the target of their reads and
// writes, and of their messages. A goroutine keeps its receives posted, so that a sender
// never waits for the program.
type receiver struct {
	queuePair
	endpoint wire.Endpoint
	// slots holds the buffer of each receive, and then one byte that Flush reads into.
	slots *efa.MR
}

func (r *receiver) open(c *card) (err error) {
	if err = r.queuePair.open(c, 2*receiveDepth, efa.QPConfig{MaxSendWR: 1}); err != nil {
		return err
	}
	r.endpoint = wire.Endpoint{QPN: r.qp.Num(), QKey: r.qkey}
	if r.endpoint.GID, err = c.dev.QueryGID(1, 0); err != nil {
		return err
	}
	count := min(r.qp.Cap().MaxRecvWR, receiveDepth)
	memory := make([]byte, receiveDepth*wire.MessageSize+1)
	if r.slots, err = c.pd.RegMR(memory, efa.AccessLocalWrite); err != nil {
		return err
	}
	for slot := range uint64(count) {
		if err := r.qp.PostRecv(r.request(slot)); err != nil {
			return err
		}
	}
	c.engine.pollers.Go(func() { r.poll(c, memory) })
	return nil
}

func (r *receiver) request(slot uint64) efa.RecvWR {
	return efa.Recv(slot, efa.SGE{Addr: r.slots.Addr() + slot*wire.MessageSize, Length: wire.MessageSize, LKey: r.slots.LKey()})
}

// poll runs until the CQ is closed. Should the QP fail before that, senders are told
// so by their devices, and use another path.
func (r *receiver) poll(c *card, memory []byte) {
	e, wcs, again := c.engine, make([]efa.WC, batchSize/2), make([]efa.RecvWR, 0, batchSize/2)
	for {
		n, err := r.cq.Wait(context.Background(), wcs)
		if err != nil {
			return
		}
		again = again[:0]
		e.mu.Lock()
		for _, wc := range wcs[:n] {
			if wc.Status == efa.WCSuccess && wc.Opcode == efa.WCRecv {
				if m, ok := wire.DecodeMessage(memory[wc.ID*wire.MessageSize:][:wc.ByteLen]); ok {
					e.links[m.Session].receive(c, &m)
				}
			}
			if wc.Status != efa.WCWRFlushErr {
				again = append(again, r.request(wc.ID))
			}
		}
		e.unlock()
		_ = r.qp.PostRecv(again...) // it fails only once the QP is closed or has failed
	}
}

func (r *receiver) Close() error { return errors.Join(r.queuePair.Close(), r.slots.Close()) }
