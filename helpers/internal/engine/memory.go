package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// Memory is a local region: for each card, the MRs of its parts in order. All parts but
// the last are equally long, and all cards have them alike.
type Memory struct {
	MRs    [][]*efa.MR
	closed atomic.Bool
}

// Closed reports whether the region is closed, or being closed.
func (m *Memory) Closed() bool { return m.closed.Load() || m.MRs[0][0].Closed() }

// Close deregisters the MRs, side by side.
func (m *Memory) Close() error {
	m.closed.Store(true)
	return CloseAll(slices.Concat(m.MRs...))
}

// localPart and peerPart are the parts of two regions that hold an offset, and where they start.
type (
	localPart struct {
		mr    *efa.MR
		start int
	}
	peerPart struct {
		efa.Remote
		start int
	}
)

func (m *Memory) part(card, offset int) localPart {
	mrs := m.MRs[card]
	size := mrs[0].Len()
	return localPart{mrs[offset/size], offset / size * size}
}

func remotePart(r *wire.Region, device, offset int) peerPart {
	i, start := device, 0
	for ; offset-start >= int(r.Remotes[i].Len); i += r.Devices {
		start += int(r.Remotes[i].Len)
	}
	return peerPart{r.Remotes[i], start}
}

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
