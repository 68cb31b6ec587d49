package helpers

import (
	"context"
	"errors"
	"slices"
)

const opJoin = "join group"

// Join returns a Link to each rank of g, in order, where Join is called too. The one at
// g.Rank leads back to t. It returns once every rank holds its address handles, so any
// may start a transfer at once. It is two calls of [AllGather], and fails as they do.
func (t *Transport) Join(ctx context.Context, g Group) ([]*Link, error) {
	return untilClosed(ctx, t, opJoin, func(ctx context.Context) ([]*Link, error) { return t.state.join(ctx, g) })
}

func (t *transport) join(ctx context.Context, g Group) ([]*Link, error) {
	const op = opJoin
	local := t.newAddress()
	records, err := AllGather(ctx, g, local.Encode())
	if err != nil {
		return nil, err
	}
	links := make([]*Link, len(records))
	for rank, record := range records {
		if links[rank], err = t.link(op, local.Session, record); err != nil {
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
