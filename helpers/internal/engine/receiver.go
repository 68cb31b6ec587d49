package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
	"github.com/efa-go/verbs/internal/queuepair"
)

const (
	// receiveDepth holds two messages from each of 1,000 peers.
	receiveDepth = 2048
	// errandDepth is the most errands of a card at once.
	errandDepth = 32
	// errandTime is how long an errand is waited for.
	errandTime = 250 * time.Millisecond
)

// receiver is the QP that takes a card's messages. A goroutine keeps its receives posted, so
// that a sender never waits for the program.
//
// Its send queue runs errands: the requests that belong to no link, and are never taken back.
type receiver struct {
	queuepair.Pair
	address wire.QP
	// slots holds the buffer of each receive, and then one byte that a flush reads into.
	slots    *efa.MR
	refusing bool // guarded by the Engine's lock

	mu         sync.Mutex
	errands    map[uint64]chan<- error // by id
	lastErrand uint64
	self       *efa.AH // made by the first flush
}

func (r *receiver) open(c *card, depth int) (err error) {
	r.errands = map[uint64]chan<- error{}
	cfg := efa.QPConfig{MaxSendWR: min(errandDepth, c.depth), MaxRecvWR: depth}
	if r.Pair, err = c.openQP(queuepair.Config{QP: cfg, Spare: maxOldTargets + 2}); err != nil { // the targets share its CQ
		return err
	}
	if r.address, err = addressOf(r.QP); err != nil {
		return err
	}
	memory := make([]byte, depth*wire.MessageSize+1)
	if r.slots, err = c.pd.RegMR(memory, efa.AccessLocalWrite); err != nil {
		return err
	}
	all := make([]efa.RecvWR, depth)
	sges := make([]efa.SGE, depth)
	for slot := range all {
		sges[slot] = efa.SGE{Addr: r.slots.Addr() + uint64(slot*wire.MessageSize), Length: wire.MessageSize, LKey: r.slots.LKey()}
		all[slot] = efa.Recv(uint64(slot), sges[slot])
	}
	if err := r.QP.PostRecv(all...); err != nil {
		return err
	}
	c.engine.pollers.Go(func() { r.poll(c, memory, sges) })
	return nil
}

// poll runs until the CQ is closed. Should the QP fail before that, senders are told
// so by their devices, and use another path.
func (r *receiver) poll(c *card, memory []byte, sges []efa.SGE) {
	e := c.engine
	wcs := make([]efa.WC, batchSize)
	again := make([]efa.RecvWR, 0, batchSize)
	for {
		n, err := r.CQ.Wait(context.Background(), wcs)
		if err != nil {
			return
		}
		again = again[:0]
		e.mu.Lock()
		for i := range wcs[:n] {
			wc := &wcs[i]
			if !wc.IsRecv() {
				r.endErrand(wc)
				continue
			}
			if wc.Status == efa.WCSuccess && wc.Opcode == efa.WCRecv {
				c.receive(memory[wc.ID*wire.MessageSize:][:wc.ByteLen])
			}
			if wc.Status != efa.WCWRFlushErr {
				again = append(again, efa.Recv(wc.ID, sges[wc.ID]))
			}
		}
		e.unlock()
		_ = r.QP.PostRecv(again...) // it fails only once the QP is closed or has failed
	}
}

// receive handles a message that arrived on c.
func (c *card) receive(data []byte) {
	m, ok := wire.DecodeMessage(data)
	if !ok {
		return
	}
	e := c.engine
	if m.Kind == wire.Refusal {
		for _, l := range e.links {
			if l.outbound == m.Link {
				l.protocol.Receive(&m)
			}
		}
		return
	}
	switch l := e.links[m.Link]; {
	case l == nil || l.protocol.Over():
		if m.Kind == wire.Probe || m.Kind == wire.Heartbeat {
			c.refuse(m.Link, m.GID, m.Receiver)
		}
	case m.Kind == wire.CrossRequest || m.Kind == wire.CrossReply:
		l.receiveCrossing(c, &m)
	default:
		l.protocol.Receive(&m)
	}
}

// refuse tells a peer that its link is unknown. One refusal is under way at a time: a peer that
// gets none asks again.
func (c *card) refuse(link wire.LinkID, gid efa.GID, qp wire.QP) {
	e, r := c.engine, &c.receiver
	if r.refusing {
		return
	}
	r.refusing = true
	e.command(func() {
		if ah, err := c.pd.CreateAH(gid); err == nil {
			m := wire.Message{Kind: wire.Refusal, Link: link}
			select {
			case <-r.run(efa.SendWR{Flags: efa.SendSignaled, Dest: qp.Via(ah), Inline: m.Encode(new([wire.MessageSize]byte))}):
			case <-time.After(errandTime):
			}
			_ = ah.Close() // if the device is failing, closing the PD will say so
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		r.refusing = false
	})
}

// run posts an errand, and returns the channel of its result.
func (r *receiver) run(wr efa.SendWR) <-chan error {
	r.mu.Lock()
	defer r.mu.Unlock()
	result := make(chan error, 1)
	r.lastErrand++
	wr.ID = r.lastErrand
	if err := r.QP.PostSend(wr); err != nil {
		result <- err
	} else {
		r.errands[wr.ID] = result
	}
	return result
}

func (r *receiver) endErrand(wc *efa.WC) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if result, ok := r.errands[wc.ID]; ok {
		delete(r.errands, wc.ID)
		result <- wc.Err()
	}
}

// loopback returns the destination that leads back to c's receiver.
func (c *card) loopback() (dest efa.Dest, err error) {
	r := &c.receiver
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.self == nil {
		r.self, err = c.pd.CreateAH(c.gid)
	}
	return r.address.Via(r.self), err
}

func (r *receiver) Close() error {
	if err := r.Pair.Close(); err != nil {
		return err
	}
	return errors.Join(r.slots.Close(), r.self.Close())
}
