package engine

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// Flush has each card read a byte of m, which PCIe orders after the card's earlier writes
// to it. That is an RDMA read from itself if m allows one, and otherwise a send to itself.
func (e *Engine) Flush(ctx context.Context, m *Memory) error {
	links, err := e.loopbacks()
	if err != nil {
		return err
	}
	scratch := &Memory{}
	for _, c := range e.cards {
		scratch.MRs = append(scratch.MRs, []*efa.MR{c.receiver.slots})
	}
	transfers := make([]*Transfer, len(links))
	for i, c := range e.cards {
		mr := m.MRs[i][0]
		spec := Spec{Op: efa.OpSend, Local: m, Remote: wire.Region{Devices: 1, Remotes: []efa.Remote{{Addr: mr.Addr(), Len: 1, RKey: mr.RKey()}}}, Len: 1}
		if mr.Access()&efa.AccessRemoteRead != 0 && c.has(efa.OpRead) {
			spec.Op, spec.Local, spec.Offset = efa.OpRead, scratch, c.receiver.slots.Len()-1
		}
		transfers[i] = links[i].Start(ctx, &spec, []efa.Segment{{Len: 1}})
	}
	for _, t := range transfers {
		<-t.done
		err = errors.Join(err, t.err)
	}
	return err
}

// loopbacks returns a link from each card to itself.
func (e *Engine) loopbacks() ([]*Link, error) {
	e.flushing.Lock()
	defer e.flushing.Unlock()
	for _, c := range e.cards[len(e.flushLinks):] {
		session := wire.SessionID(rand.Uint64())
		l, err := e.link(session, wire.Address{Session: session, Endpoints: []wire.Endpoint{c.receiver.endpoint}}, []*card{c})
		if err != nil {
			return nil, err
		}
		l.loopback = true
		e.flushLinks = append(e.flushLinks, l)
	}
	return e.flushLinks, nil
}
