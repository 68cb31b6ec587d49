package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
)

const (
	diedOnPurpose = 3 // an exit status
	// inFlight is how many requests a decoder has at once. They take most of its slots, so
	// each is soon reused.
	inFlight = 3
)

// decoder is a decode process.
type decoder struct {
	cache  *helpers.Region
	link   *helpers.Link
	orders *json.Encoder
	free   []int // slots
	active map[int]*request
	asked  int

	pages, cancelled int
}

// request holds slots, which are lent to the prefill process until the lease is closed.
type request struct {
	slots  []int
	lease  *helpers.Lease
	layers int // that have arrived
}

// decode asks for requests and checks their pages. It cancels every fourth after its first layer.
func decode(ctx context.Context, transport *helpers.Transport, prefill string, die bool) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", prefill)
	if err != nil {
		return err
	}
	defer conn.Close()
	d := &decoder{orders: json.NewEncoder(conn), free: rand.Perm(slots), active: map[int]*request{}}
	if d.cache, err = transport.Alloc(pageOffset(layers, 0), efa.AccessLocalWrite|efa.AccessRemoteWrite); err != nil {
		return err
	}
	defer d.cache.Close()
	replies := json.NewDecoder(conn)
	if err := d.connect(transport, replies); err != nil {
		return err
	}
	defer d.link.Close()

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() { fail(readFailure(replies)) }()
	for d.asked < requestsEach || len(d.active) > 0 {
		if err := d.ask(); err != nil {
			return err
		}
		if die && d.asked > requestsEach/2 {
			fmt.Printf("decoder: dying with %d requests under way\n", len(d.active))
			os.Exit(diedOnPurpose) //nolint:gocritic // like a crash, it cleans nothing up
		}
		if err := d.receive(ctx); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	fmt.Printf("decoder: %d requests, %d cancelled, %d pages checked\n", requestsEach, d.cancelled, d.pages)
	return nil
}

// connect makes the link. Its handshake is one order and one reply, as any RPC could carry.
func (d *decoder) connect(transport *helpers.Transport, replies *json.Decoder) error {
	offer, err := transport.Offer()
	if err != nil {
		return err
	}
	if err := d.orders.Encode(order{Offer: offer.Bytes()}); err != nil {
		return err
	}
	var first reply
	if err := replies.Decode(&first); err != nil {
		return err
	}
	d.link, err = offer.Finish(first.Answer)
	return err
}

// readFailure returns at the first request that failed, whose tags will never come.
func readFailure(replies *json.Decoder) error {
	var failure reply
	if err := replies.Decode(&failure); err != nil {
		return err
	}
	return fmt.Errorf("request %d: the prefill process says: %q", failure.Request, failure.Error)
}

// ask orders requests until enough are under way, each with a lease of its own.
func (d *decoder) ask() error {
	for ; len(d.active) < inFlight && d.asked < requestsEach; d.asked++ {
		lease, err := d.link.Lease(d.cache)
		if err != nil {
			return err
		}
		r := &request{slots: d.free[:slotsPerRequest], lease: lease}
		d.free = d.free[slotsPerRequest:]
		d.active[d.asked] = r
		if err := d.orders.Encode(order{Request: d.asked, Cache: lease.Remote(), Slots: r.slots}); err != nil {
			return err
		}
	}
	return nil
}

// receive checks the layer that the next tag announces.
func (d *decoder) receive(ctx context.Context) error {
	tag, err := d.link.Next(ctx)
	if err != nil {
		return err
	}
	id, layer := parseTag(tag)
	r := d.active[id]
	if r == nil { // it was cancelled
		return nil
	}
	want := make([]byte, pageSize)
	for i, slot := range r.slots {
		computePage(want, id, layer, i)
		if !bytes.Equal(want, d.cache.Bytes()[pageOffset(layer, slot):][:pageSize]) {
			return fmt.Errorf("request %d, layer %d: page %d is wrong", id, layer, i)
		}
		d.pages++
	}
	r.layers++
	if id%4 == 1 {
		d.cancelled++
	} else if r.layers < layers {
		return nil
	}
	return d.release(id)
}

// release ends a request, finished or not. Once its lease is closed, no page can land in its slots.
func (d *decoder) release(id int) error {
	r := d.active[id]
	if err := r.lease.Close(); err != nil {
		return err
	}
	d.free = append(d.free, r.slots...)
	delete(d.active, id)
	return nil
}
