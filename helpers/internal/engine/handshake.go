package engine

import (
	"errors"
	"math/rand/v2"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/protocol"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// Offer is this side's half of a handshake. It holds nothing of the devices.
type Offer struct {
	// Address has no Transport yet.
	Address wire.Address
	targets protocol.Offer
}

// Offer describes the cards as they are now, for a new session.
func (e *Engine) Offer() *Offer {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.offer(e.host.Offer())
}

// Answer is an Offer with no targets, which the peer asks for when it first needs them. So the
// link needs no fence if the peer never finishes the handshake.
func (e *Engine) Answer() *Offer {
	return e.offer(protocol.Offer{Cards: make([]wire.Card, len(e.cards))})
}

func (e *Engine) offer(targets protocol.Offer) *Offer {
	for i, c := range e.cards {
		targets.Cards[i].GID = c.gid
		targets.Cards[i].Receiver = c.receiver.address
	}
	session := wire.SessionID(rand.Uint64() | 1) // zero stands for none
	return &Offer{Address: wire.Address{Session: session, Cards: targets.Cards}, targets: targets}
}

// ErrDuplicate refuses a second link between the same two sessions.
var ErrDuplicate = errors.New("the session has a link")

// Link makes a link to a peer that has, or will get, offer. It is idle until Open, or the peer's
// greeting. Both sides pair their devices alike, so each target has an address handle for just
// the devices that will reach it.
func (e *Engine) Link(offer *Offer, peer wire.Address) (*Link, error) {
	e.mu.Lock()
	if e.closing {
		e.mu.Unlock()
		return nil, efa.ErrClosed
	}
	e.commands.Add(1)
	defer e.commands.Done()
	e.mu.Unlock()

	l := newLink(e, peer)
	var err error
	for i := 0; i < l.paired && err == nil; i++ {
		p := l.addPath(e.cards[i%len(e.cards)], i%len(peer.Cards))
		p.ah, err = p.card.pd.CreateAH(p.peerGID())
	}
	if err == nil {
		err = e.addLink(l, offer)
	}
	if err != nil {
		return nil, errors.Join(err, l.closeHandles())
	}
	return l, nil
}

func (e *Engine) addLink(l *Link, offer *Offer) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	l.inbound = wire.LinkFrom(l.peer.Session, offer.Address.Session)
	l.outbound = wire.LinkFrom(offer.Address.Session, l.peer.Session)
	switch {
	case e.closing:
		return efa.ErrClosed
	case e.links[l.inbound] != nil:
		return ErrDuplicate
	}
	e.links[l.inbound] = l
	l.protocol = e.host.NewLink((*driver)(l), offer.targets, l.peer.Cards)
	return nil
}

// Outdated reports whether the peer must wait to be greeted, because regions were revoked after l's offer.
func (l *Link) Outdated() bool { return l.protocol.Outdated() }

// Open says that the peer's end of l exists. With greet, that end waits for a message from
// this one. With await, this one waits for the peer's.
func (l *Link) Open(greet, await bool) {
	l.engine.mu.Lock()
	defer l.engine.unlock()
	l.protocol.Open(greet)
	if !await {
		l.protocol.Establish()
	}
}
