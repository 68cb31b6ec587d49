package helpers

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/broadcast"
)

// maxInlineLeases is the most bytes of leases that go through the store. All that does passes
// through one host, and a model's tensors on 32 cards would be half a megabyte for each rank.
const maxInlineLeases = 8 << 10

// downEdge is a parent's end of the edge to its child.
type downEdge struct {
	edge
	leases  []*Lease
	catalog *Region
	// announced is guarded by the call's lock.
	announced int
}

func (c *broadcastCall) Serve(child broadcast.Edge) {
	e := &downEdge{edge: c.newEdge(child)}
	offer := c.offers[child.ID]
	delete(c.offers, child.ID)
	c.down = e
	c.tasks.Go(func() { e.run(offer) })
}

func (c *broadcastCall) Announce(have int) {
	c.down.announced = have
	c.down.post(broadcast.Credit{Got: have})
}

func (c *broadcastCall) Release() { c.down.cancel() }

func (e *downEdge) run(offer *edgeOffer) {
	c := e.call
	err := e.lend(offer)
	if err == nil {
		err = e.trade(func(credit broadcast.Credit) { c.relay.Granted(e.ID, credit) })
	}
	e.broke(err)
	c.mu.Lock()
	keep := err == nil && e.announced == c.memory.shape.Pieces
	c.mu.Unlock()
	if err := e.takeBack(keep); err != nil {
		c.stillLent(fmt.Errorf("rank %d may still read the regions: %w", e.Peer, err))
		return
	}
	c.do(func() { c.relay.Released(e.ID) })
}

func (e *downEdge) lend(offer *edgeOffer) error {
	c := e.call
	answer := &edgeAnswer{Edge: e.ID, Lead: c.memory.shape.Lead()}
	role := linkRole{peer: e.Peer}
	e.link = c.transport.state.broadcasts.takeLink(role)
	if e.link == nil || e.link.id != offer.Link {
		link, accepted, err := c.transport.Accept(offer.Offer)
		if err != nil {
			return err
		}
		answer.Answer = accepted
		e.replaceLink(&chainLink{Link: link, role: role, id: rand.Uint64() | 1})
	}
	e.link.uses++
	answer.Link = e.link.id
	answer.Use = e.link.uses
	for _, region := range c.memory.regions {
		remote, err := e.lease(region)
		if err != nil {
			return err
		}
		answer.Regions = append(answer.Regions, remote)
	}
	if err := e.moveToCatalog(answer); err != nil {
		return err
	}
	e.send("answer", letter{Answer: answer})
	return nil
}

func (e *downEdge) lease(region *Region) (RemoteRegion, error) {
	lease, err := e.link.Lease(region)
	if err != nil {
		return RemoteRegion{}, err
	}
	e.leases = append(e.leases, lease)
	return lease.Remote(), nil
}

// moveToCatalog has the child read the leases by RDMA, if they are many.
func (e *downEdge) moveToCatalog(answer *edgeAnswer) error {
	text, err := json.Marshal(answer.Regions)
	if err != nil || len(text) <= maxInlineLeases {
		return err
	}
	e.catalog, err = e.call.transport.Alloc(len(text), efa.AccessRemoteRead)
	if err != nil {
		return err
	}
	copy(e.catalog.Bytes(), text)
	answer.Regions = nil
	answer.Catalog, err = e.lease(e.catalog)
	return err
}

// takeBack ends the leases: one by one to keep the link, and else with it.
func (e *downEdge) takeBack(keep bool) error {
	errs := make([]error, len(e.leases))
	if keep {
		var closing sync.WaitGroup
		for i, lease := range e.leases {
			closing.Go(func() { errs[i] = lease.Close() })
		}
		closing.Wait()
	}
	err := errors.Join(errs...)
	return errors.Join(err, e.retire(keep && err == nil), e.catalog.Close())
}
