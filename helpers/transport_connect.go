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

const opConnect = "connect transport"

// Connect returns a Link to the Transport at the other end of conn, where Connect is
// called too. It returns once both sides hold their address handles, so either may
// start a transfer at once. The Link does not use conn, which stays usable after a
// success; a failure leaves it as [Exchange] does.
func (t *Transport) Connect(ctx context.Context, conn net.Conn) (*Link, error) {
	return untilClosed(ctx, t, opConnect, func(ctx context.Context) (*Link, error) { return t.state.connect(ctx, conn) })
}

// untilClosed runs f with a context that also ends when t is closed.
func untilClosed[T any](ctx context.Context, t *Transport, op string, f func(context.Context) (T, error)) (result T, err error) {
	s, err := t.use(op, 0)
	if err != nil {
		return result, err
	}
	if ctx == nil {
		return result, nilContext(op)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.lifetime, cancel)()
	if result, err = f(ctx); errors.Is(err, context.Canceled) && s.lifetime.Err() != nil {
		err = closed(op, "Transport")
	}
	return result, err
}

func (t *transport) connect(ctx context.Context, conn net.Conn) (*Link, error) {
	const op = opConnect
	local := t.newAddress()
	record, err := swapAddresses(ctx, op, conn, local.Encode())
	if err != nil {
		return nil, err
	}
	link, err := t.link(op, local.Session, record)
	if err = confirm(ctx, op, conn, err); err != nil {
		return nil, errors.Join(err, link.Close())
	}
	return link, nil
}

// swapAddresses sends record and returns the peer's. The headers go first, and give the
// lengths. Since swap needs equal lengths, the shorter record is then padded.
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
		return nil, invalid(op, "the peer sent the record of an earlier Connect or Join; each Link needs a new call")
	case err != nil:
		return nil, err
	}
	return &Link{transport: t, state: state}, nil
}
