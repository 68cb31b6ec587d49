package helpers

import (
	"context"
	"sync"

	"github.com/efa-go/verbs/internal/broadcast"
)

// edgeOffer is a child's request to be served.
type edgeOffer struct {
	Edge broadcast.EdgeID
	From int
	// Link is the id of the link that the child has kept, or 0. Offer starts a new one, in
	// case the parent has not kept its end.
	Link  uint64
	Offer []byte
}

// edgeAnswer lends the parent's memory to the child.
type edgeAnswer struct {
	Edge broadcast.EdgeID
	Lead int
	Link uint64
	Use  uint32
	// Answer finishes the new link, if there is one.
	Answer []byte
	// Regions are the leases. If they are too many for the store, Catalog holds them as JSON.
	Regions []RemoteRegion
	Catalog RemoteRegion
}

// edge is either end of an edge of the chain. Its one goroutine makes the link, trades
// notices until ctx ends or the link fails, and cleans up.
type edge struct {
	broadcast.Edge
	call   *broadcastCall
	ctx    context.Context
	cancel context.CancelFunc
	link   *chainLink
	// latest holds the notice that is to be sent next.
	latest chan broadcast.Credit
}

func (c *broadcastCall) newEdge(to broadcast.Edge) edge {
	e := edge{Edge: to, call: c, latest: make(chan broadcast.Credit, 1)}
	e.ctx, e.cancel = context.WithCancel(c.ctx)
	return e
}

// post replaces the notice that waits. The call's lock is held.
func (e *edge) post(notice broadcast.Credit) {
	select {
	case <-e.latest:
	default:
	}
	e.latest <- notice
}

// A notice's tag is a count of pieces, the bit for Held, and then the link's use.
const (
	heldBit  = 1 << 39
	useShift = 40
	maxUse   = 1<<(64-useShift) - 1
)

// trade sends the notices that are posted, and gives the state machine the peer's. It
// returns nil when the edge is cancelled.
func (e *edge) trade(input func(broadcast.Credit)) error {
	ctx, fail := context.WithCancelCause(e.ctx)
	defer fail(nil)
	use := Tag(e.link.uses%maxUse + 1)
	var sender sync.WaitGroup
	sender.Go(func() {
		for {
			select {
			case notice := <-e.latest:
				tag := use<<useShift | Tag(notice.Got)
				if notice.Held {
					tag |= heldBit
				}
				if err := e.link.Notify(ctx, tag); err != nil {
					fail(err)
				}
			case <-ctx.Done():
				return
			}
		}
	})
	for ctx.Err() == nil {
		tag, err := e.link.Next(ctx)
		switch {
		case err != nil:
			fail(err)
		case tag>>useShift == use:
			e.call.do(func() { input(broadcast.Credit{Got: int(tag % heldBit), Held: tag&heldBit != 0}) })
		}
	}
	sender.Wait()
	if e.ctx.Err() != nil {
		return nil
	}
	return context.Cause(ctx)
}

// send writes to the peer, unless a later edge may have done so under the same key.
func (e *edge) send(kind string, l letter) {
	e.call.do(func() {
		if e.ctx.Err() == nil {
			e.call.send(e.Peer, kind, l)
		}
	})
}

// replaceLink closes the kept link, which the peer no longer has, while the edge goes on.
func (e *edge) replaceLink(link *chainLink) {
	stale := e.link
	e.link = link
	e.call.tasks.Go(func() { _ = stale.close() }) // it has no leases, so no memory is at stake
}

func (e *edge) broke(err error) {
	if err != nil {
		e.call.do(func() { e.call.relay.Broke(e.ID, reasonText(err)) })
	}
}

// retire keeps the link for later calls, or closes it. Only a link that has carried the
// last piece is kept: any other may lead to a rank that is gone.
func (e *edge) retire(keep bool) error {
	if keep {
		_ = e.call.transport.state.broadcasts.keepLink(e.link).close() // that one has no leases
		return nil
	}
	return e.link.close()
}
