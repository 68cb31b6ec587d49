package helpers

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/engine"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// Connect returns a Link to the Transport at the other end of conn, where Connect is
// called too. It returns once both sides hold their address handles, so either may
// start a transfer at once. The Link does not use conn, which stays usable after a
// success; a failure leaves it as [Exchange] does.
func (t *Transport) Connect(ctx context.Context, conn net.Conn) (*Link, error) {
	const op = "connect transport"
	s, err := t.use(op, 0)
	if err != nil {
		return nil, err
	}
	local := s.newAddress()
	record, err := swapAddresses(ctx, op, conn, local.Encode())
	if err != nil {
		return nil, err
	}
	link, err := s.link(op, local.Session, record)
	if err = confirm(ctx, op, conn, err); err != nil {
		return nil, errors.Join(err, link.Close())
	}
	return link, nil
}

// swapAddresses trades the headers, and then the rest, padded to the longer of the two.
func swapAddresses(ctx context.Context, op string, conn net.Conn, record []byte) ([]byte, error) {
	header, err := swap(ctx, op, conn, record[:wire.HeaderSize])
	if err != nil {
		return nil, err
	}
	size, err := wire.AddressSize(header)
	if err != nil {
		return nil, err
	}
	padded := make([]byte, max(len(record), size)-wire.HeaderSize)
	copy(padded, record[wire.HeaderSize:])
	rest, err := swap(ctx, op, conn, padded)
	if err != nil {
		return nil, err
	}
	return slices.Concat(header, rest)[:size], nil
}

// Join returns a Link to each rank of g, in order, where Join is called too. The one at
// g.Rank leads back to t. It returns once every rank holds its address handles, so any
// may start a transfer at once. It is two calls of [AllGather], and fails as they do.
func (t *Transport) Join(ctx context.Context, g Group) ([]*Link, error) {
	const op = "join group"
	s, err := t.use(op, 0)
	if err != nil {
		return nil, err
	}
	local := s.newAddress()
	records, err := AllGather(ctx, g, local.Encode())
	if err != nil {
		return nil, err
	}
	links := make([]*Link, len(records))
	for rank, record := range records {
		if links[rank], err = s.link(op, local.Session, record); err != nil {
			err = errorf("%s: rank %d: %w", op, rank, err)
			break
		}
	}
	ready, gatherErr := AllGather(ctx, g, err == nil)
	if rank := slices.Index(ready, false); err == nil && rank >= 0 {
		err = invalid(op, "rank %d could not make its address handles; see its error", rank)
	}
	if err = errors.Join(err, gatherErr); err != nil {
		for _, link := range links {
			err = errors.Join(err, link.Close())
		}
		return nil, err
	}
	return links, nil
}

// newAddress describes t for one call of Connect or Join.
func (t *transport) newAddress() wire.Address {
	return wire.Address{Transport: t.id, Session: wire.SessionID(rand.Uint64()), Endpoints: t.engine.Endpoints()}
}

// link makes a Link to the peer whose address is in record.
func (t *transport) link(op string, session wire.SessionID, record []byte) (*Link, error) {
	peer, err := wire.DecodeAddress(record)
	if err != nil {
		return nil, err
	}
	state, err := t.engine.Link(session, peer)
	switch {
	case errors.Is(err, efa.ErrClosed):
		return nil, closed(op, "Transport")
	case errors.Is(err, engine.ErrDuplicate):
		return nil, invalid(op, "the peer sent the record of an earlier meeting; each needs a fresh call of Connect or Join")
	case err != nil:
		return nil, err
	}
	return &Link{transport: t, state: state}, nil
}
