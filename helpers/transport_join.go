package helpers

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/efa-go/verbs/helpers/internal/engine"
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
	offer := t.offer()
	records, err := AllGather(ctx, g, offer.Address.Encode())
	if err != nil {
		return nil, err
	}
	var links []*Link
	for rank, record := range records {
		link, linkErr := t.linkTo(op, offer, record)
		if linkErr != nil {
			err = fmt.Errorf("%s: rank %d: %w", op, rank, linkErr)
			break
		}
		links = append(links, link)
	}
	all, gatherErr := AllGather(ctx, g, readinessOf(err, links...))
	failed := slices.IndexFunc(all, func(r readiness) bool { return !r.hasLinks() })
	if err == nil && failed >= 0 {
		err = invalid(op, "rank %d could not make its address handles; see its error", failed)
	}
	switch {
	case err != nil: // every rank hears of it, so none uses its links
		for _, link := range links {
			err = errors.Join(err, link.state.Discard())
		}
		return nil, errors.Join(err, gatherErr)
	case gatherErr != nil:
		return nil, errors.Join(gatherErr, engine.CloseAll(links))
	}
	for rank, link := range links {
		link.open(all[g.Rank], all[rank])
	}
	return links, nil
}
