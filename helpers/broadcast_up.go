package helpers

import (
	"cmp"
	"encoding/json"
	"errors"
	"sync"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/broadcast"
)

// upEdge is a child's end of the edge to its parent.
type upEdge struct {
	edge
	answer chan *edgeAnswer
	memory remoteMemory
	reads  sync.WaitGroup
}

func (c *broadcastCall) Attach(parent broadcast.Edge, from int) {
	e := &upEdge{edge: c.newEdge(parent), answer: make(chan *edgeAnswer, 1)}
	c.up = e
	c.tasks.Go(func() { e.run(from) })
}

func (c *broadcastCall) Grant(credit broadcast.Credit) { c.up.post(credit) }
func (c *broadcastCall) Detach()                       { c.up.cancel() }

func (e *upEdge) answered(answer *edgeAnswer) {
	if e != nil && answer.Edge == e.ID && len(e.answer) == 0 {
		e.answer <- answer
	}
}

func (e *upEdge) run(from int) {
	c := e.call
	err := e.attach(from)
	if err == nil {
		err = e.trade(func(n broadcast.Credit) { c.relay.Announced(e.ID, n.Got) })
	}
	e.broke(err)
	// The edge or the call has ended, so after this turn of the lock no read starts.
	c.mu.Lock()
	full := c.relay.Full()
	c.mu.Unlock()
	e.reads.Wait()
	_ = e.retire(err == nil && full) // this end has lent nothing, so no memory is at stake
}

func (e *upEdge) attach(from int) error {
	c := e.call
	answer, err := e.handshake(from)
	if err != nil {
		return err
	}
	regions := answer.Regions
	if answer.Catalog.Len() > 0 {
		regions, err = e.readCatalog(answer.Catalog)
		if err != nil {
			return err
		}
	}
	e.memory = remoteMemory{link: e.link.Link, regions: regions, paths: max(len(e.link.Paths()), 1)}
	for _, r := range regions {
		e.memory.total += int64(r.Len())
	}
	if len(regions) != len(c.memory.regions) {
		return errors.New("the parent's regions do not match this rank's; run one release on all ranks")
	}
	c.do(func() { c.relay.Attached(e.ID, answer.Lead) })
	return nil
}

// handshake sets e.link.
func (e *upEdge) handshake(from int) (*edgeAnswer, error) {
	c := e.call
	offer, err := c.transport.Offer()
	if err != nil {
		return nil, err
	}
	request := &edgeOffer{Edge: e.ID, From: from, Offer: offer.Bytes()}
	role := linkRole{peer: e.Peer, isParent: true}
	e.link = c.transport.state.broadcasts.takeLink(role)
	if e.link != nil {
		request.Link = e.link.id
	}
	e.send("offer", letter{Offer: request})

	var answer *edgeAnswer
	select {
	case answer = <-e.answer:
	case <-e.ctx.Done():
		return nil, e.ctx.Err()
	}
	if e.link == nil || answer.Link != e.link.id {
		link, err := offer.Finish(answer.Answer)
		if err != nil {
			return nil, err
		}
		e.replaceLink(&chainLink{Link: link, role: role, id: answer.Link})
	}
	e.link.uses = answer.Use
	return answer, nil
}

func (e *upEdge) readCatalog(remote RemoteRegion) (regions []RemoteRegion, err error) {
	catalog, err := e.call.transport.Alloc(remote.Len(), efa.AccessLocalWrite)
	if err != nil {
		return nil, err
	}
	err = e.link.Read(e.ctx, catalog, remote, TransferConfig{})
	if err == nil {
		err = json.Unmarshal(catalog.Bytes(), &regions)
	}
	return regions, errors.Join(err, catalog.Close())
}

func (c *broadcastCall) Read(piece int) {
	if c.plan != nil {
		c.fill(piece)
		return
	}
	e := c.up
	transfers, err := c.memory.startRead(e.ctx, &e.memory, piece)
	e.reads.Go(func() {
		for _, t := range transfers {
			err = cmp.Or(err, t.Wait())
		}
		if err == nil && c.memory.stream != nil {
			err = c.memory.stream.Check(piece, c.memory.slot(piece))
		}
		c.do(func() {
			c.relay.ReadEnded(piece, err == nil)
			if err != nil {
				c.relay.Broke(e.ID, reasonText(err))
			}
		})
	})
}
