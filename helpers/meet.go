package helpers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
)

// Connect returns a Link to the Transport at the other end of conn, where Connect is
// called too. It returns once both sides hold their address handles, so either may
// start a transfer at once. The Link does not use conn, which stays usable after a
// success; a failure leaves it as [Exchange] does.
func (t *Transport) Connect(ctx context.Context, conn net.Conn) (*Link, error) {
	const op = "connect transport"
	local, err := t.address(op)
	if err != nil {
		return nil, err
	}
	peer, err := swapAddresses(ctx, op, conn, local)
	if err != nil {
		return nil, err
	}
	link, err := t.link(op, local.session, peer)
	if err != nil {
		_, _ = swap(ctx, op, conn, []byte{0}) // it spares the other side its wait
		return nil, err
	}
	answer, err := swap(ctx, op, conn, []byte{connectReady})
	if err == nil && answer[0] != connectReady {
		err = invalid(op, "the other side could not make address handles for this host's devices; see its error")
	}
	if err != nil {
		return nil, errors.Join(err, link.Close())
	}
	return link, nil
}

// swapAddresses trades the headers, and then the rest, padded to the longer of the two.
func swapAddresses(ctx context.Context, op string, conn net.Conn, local address) (peer address, err error) {
	record, err := local.MarshalBinary()
	if err != nil {
		return peer, err
	}
	header, err := swap(ctx, op, conn, record[:headerSize])
	if err != nil {
		return peer, err
	}
	count, err := addressFormat.devices(header)
	if err != nil {
		return peer, err
	}
	padded := make([]byte, max(len(record), addressFormat.size(count))-headerSize)
	copy(padded, record[headerSize:])
	rest, err := swap(ctx, op, conn, padded)
	if err != nil {
		return peer, err
	}
	err = peer.UnmarshalBinary(slices.Concat(header, rest)[:addressFormat.size(count)])
	return peer, err
}

// Join returns a Link to each rank of g, in order, where Join is called too. The one at
// g.Rank leads back to t. It returns once every rank holds its address handles, so any
// may start a transfer at once. It is two calls of [AllGather], and fails as they do.
func (t *Transport) Join(ctx context.Context, g Group) ([]*Link, error) {
	const op = "join group"
	local, err := t.address(op)
	if err != nil {
		return nil, err
	}
	record, err := local.MarshalBinary()
	if err != nil {
		return nil, err
	}
	records, err := AllGather(ctx, g, record)
	if err != nil {
		return nil, err
	}
	links, err := t.linkAll(op, local.session, records)
	ready, gatherErr := AllGather(ctx, g, err == nil)
	if rank := slices.Index(ready, false); err == nil && rank >= 0 {
		err = invalid(op, "rank %d could not make its address handles; see its error", rank)
	}
	if err = errors.Join(err, gatherErr); err != nil {
		return nil, errors.Join(err, closeAll(links))
	}
	return links, nil
}

// linkAll returns the links that it made, even with an error.
func (t *Transport) linkAll(op string, session sessionID, records [][]byte) (links []*Link, err error) {
	for rank, record := range records {
		var peer address
		var link *Link
		if err = peer.UnmarshalBinary(record); err == nil {
			link, err = t.link(op, session, peer)
		}
		if err != nil {
			return links, fmt.Errorf("efa: %s: rank %d: %w", op, rank, unprefixed{err})
		}
		links = append(links, link)
	}
	return links, nil
}

// address describes t for one meeting.
func (t *Transport) address(op string) (a address, err error) {
	err = t.whileOpen(op, func() error {
		a = address{transport: t.id, session: sessionID(rand.Uint64())}
		for _, p := range t.ports {
			a.endpoints = append(a.endpoints, p.listener.endpoint)
		}
		return nil
	})
	return a, err
}
