package helpers

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/engine"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

const (
	opAccept = "accept offer"
	opFinish = "finish offer"
)

// Offer is the first of the two messages that make a [Link], for a program that has an RPC to
// carry them and no net.Conn. The client sends [Offer.Bytes], the server calls
// [Transport.Accept] and sends its answer, and the client calls [Offer.Finish].
//
// An Offer holds nothing of the devices, so one that is never finished needs no Close.
type Offer struct {
	_     [0]sync.Mutex // so that go vet flags a copy
	state *offer
}

type offer struct {
	transport *Transport
	half      *engine.Offer
	finished  atomic.Bool
}

// Offer starts a handshake.
func (t *Transport) Offer() (*Offer, error) {
	s, err := t.use("make offer", 0)
	if err != nil {
		return nil, err
	}
	return &Offer{state: &offer{transport: t, half: s.offer()}}, nil
}

func (t *transport) offer() *engine.Offer {
	half := t.engine.Offer()
	half.Address.Transport = t.id
	return half
}

// Bytes returns the message for the peer's Accept: 30 bytes, and 40 more for each device.
func (o *Offer) Bytes() []byte {
	if o == nil || o.state == nil {
		return nil
	}
	return o.state.half.Address.Encode()
}

// Accept returns a Link to the Transport that made offer, and the answer for its Finish.
// The Link may be used at once. Its calls wait for Finish, and fail with [ErrPeerGone] if that
// takes longer than TransportConfig.Timeout.
func (t *Transport) Accept(offer []byte) (link *Link, answer []byte, err error) {
	s, err := t.use(opAccept, 0)
	if err != nil {
		return nil, nil, err
	}
	peer, err := wire.DecodeAddress(offer)
	if err != nil {
		return nil, nil, err
	}
	if peer.Answers != 0 {
		return nil, nil, invalid(opAccept, "the bytes are an answer; give Accept those of Offer.Bytes, and Finish the answer")
	}
	half := s.engine.Answer()
	state, err := s.engine.Link(half, peer)
	if err != nil {
		return nil, nil, linkError(opAccept, err)
	}
	half.Address.Transport = s.id
	half.Address.Answers = peer.Session
	return &Link{transport: s, state: state}, half.Address.Encode(), nil
}

// Finish returns a Link to the Transport whose Accept gave answer, and lets that side's calls
// proceed. It succeeds once for each Offer.
func (o *Offer) Finish(answer []byte) (*Link, error) {
	if o == nil || o.state == nil {
		return nil, closed(opFinish, "Offer")
	}
	s, err := o.state.transport.use(opFinish, 0)
	if err != nil {
		return nil, err
	}
	peer, err := wire.DecodeAddress(answer)
	switch {
	case err != nil:
		return nil, err
	case peer.Answers != o.state.half.Address.Session:
		return nil, invalid(opFinish, "the bytes do not answer this Offer; give Finish what Accept returned for it")
	case o.state.finished.Swap(true):
		return nil, invalid(opFinish, "the Offer is finished already; each Link needs a new one")
	}
	state, err := s.engine.Link(o.state.half, peer)
	if err != nil {
		o.state.finished.Store(false)
		return nil, linkError(opFinish, err)
	}
	state.Open(true, false)
	return &Link{transport: s, state: state}, nil
}

// linkTo makes a Link from this side's offer and the record of the peer's. It is not yet open.
func (t *transport) linkTo(op string, offer *engine.Offer, record []byte) (*Link, error) {
	peer, err := wire.DecodeAddress(record)
	if err != nil {
		return nil, err
	}
	state, err := t.engine.Link(offer, peer)
	if err != nil {
		return nil, linkError(op, err)
	}
	return &Link{transport: t, state: state}, nil
}

func linkError(op string, err error) error {
	switch {
	case errors.Is(err, efa.ErrClosed):
		return closed(op, "Transport")
	case errors.Is(err, engine.ErrDuplicate):
		return invalid(op, "two peers sent the same record; each must make its own call")
	}
	return err
}
