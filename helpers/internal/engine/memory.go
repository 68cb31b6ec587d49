package engine

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// Memory is a local region: for each card, the MRs of its parts in order. All parts but
// the last are equally long, and all cards have them alike.
type Memory struct{ MRs [][]*efa.MR }

// Closed reports whether the region is closed, or being closed.
func (m *Memory) Closed() bool { return m.MRs[0][0].Closed() }

// part is the bytes of a region from start to end, which one key opens. The device knows
// the byte at an offset as base plus that offset.
type part struct {
	start, end int
	base       uint64
	key        uint32
}

func (p *part) holds(offset int) bool { return p.start <= offset && offset < p.end }

func (m *Memory) part(card, offset int) part {
	mrs := m.MRs[card]
	i := offset / mrs[0].Len()
	start := i * mrs[0].Len()
	return part{start, start + mrs[i].Len(), mrs[i].Addr() - uint64(start), mrs[i].LKey()}
}

func remotePart(r *wire.Region, device, offset int) part {
	for i, start := device, 0; ; i += r.Devices {
		remote := &r.Remotes[i]
		end := start + int(remote.Len)
		if offset < end {
			return part{start, end, remote.Addr - uint64(start), remote.RKey}
		}
		start = end
	}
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
