package helpers

import (
	"context"
	"errors"
	"net"
	"slices"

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
	result, err = f(ctx)
	if errors.Is(err, context.Canceled) && s.lifetime.Err() != nil {
		err = closed(op, "Transport")
	}
	return result, err
}

// connect has both sides make an offer, and each finish its own with the other's.
func (t *transport) connect(ctx context.Context, conn net.Conn) (*Link, error) {
	const op = opConnect
	offer := t.offer()
	record, err := swapAddresses(ctx, op, conn, offer.Address.Encode())
	if err != nil {
		return nil, err
	}
	link, err := t.linkTo(op, offer, record)
	ours := readinessOf(err, link)
	theirs, err := confirm(ctx, op, conn, ours, err)
	switch {
	case err != nil:
		return nil, errors.Join(err, link.Close())
	case !theirs.hasLinks():
		return nil, errors.Join(unconfirmed(op), link.state.Discard())
	}
	link.open(ours, theirs)
	return link, nil
}

// readiness is the last byte of a handshake. It says whether its sender holds its address handles.
type readiness uint8

const (
	unready readiness = 0
	ready   readiness = 6
	// readyOnceGreeted says that the sender has revoked regions since it made its offer. Its peers
	// must not start before its Hello, which comes after those revocations.
	readyOnceGreeted readiness = 7
)

func readinessOf(err error, links ...*Link) readiness {
	switch {
	case err != nil:
		return unready
	case slices.ContainsFunc(links, func(l *Link) bool { return l.state.Outdated() }):
		return readyOnceGreeted
	}
	return ready
}

func (r readiness) hasLinks() bool { return r == ready || r == readyOnceGreeted }

func (l *Link) open(ours, theirs readiness) {
	l.state.Open(ours == readyOnceGreeted, theirs == readyOnceGreeted)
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
