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
	cache  []byte
	region *helpers.Region
	link   *helpers.Link
	orders *json.Encoder
	free   []int         // slots
	held   map[int][]int // slots, by request

	pages, cancelled, retired int
}

// decode asks for requests and checks their pages. It cancels every fourth after its first layer.
func decode(ctx context.Context, transport *helpers.Transport, prefill string, die bool) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", prefill)
	if err != nil {
		return err
	}
	defer conn.Close()
	d := &decoder{cache: make([]byte, pageOffset(layers, 0)), orders: json.NewEncoder(conn), free: rand.Perm(slots), held: map[int][]int{}}
	if d.region, err = transport.Register(d.cache, efa.AccessLocalWrite|efa.AccessRemoteWrite); err != nil {
		return err
	}
	defer d.region.Close()
	if d.link, err = transport.Connect(ctx, conn); err != nil {
		return err
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	outcomes, known := make(chan outcome, requestsEach), map[int]outcome{}
	go func() { fail(readOutcomes(conn, outcomes)) }()
	for request, asked := 0, 0; request < requestsEach; request++ {
		for ; asked < min(request+inFlight, requestsEach) && len(d.free) >= slotsPerRequest; asked++ {
			d.held[asked], d.free = d.free[:slotsPerRequest], d.free[slotsPerRequest:]
			if err := d.orders.Encode(order{Request: asked, Cache: d.region.Remote(), Slots: d.held[asked]}); err != nil {
				return err
			}
		}
		if asked == request {
			return fmt.Errorf("%d slots are retired; close the Region and register it again to get them back", d.retired)
		}
		if die && request == requestsEach/2 {
			fmt.Printf("decoder: dying with %d requests under way\n", len(d.held))
			os.Exit(diedOnPurpose) //nolint:gocritic // like a crash, it cleans nothing up
		}
		if err := d.receive(ctx, request); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		for _, ok := known[request]; !ok; _, ok = known[request] {
			select {
			case result := <-outcomes:
				known[result.Request] = result
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		if err := d.release(ctx, known[request]); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	fmt.Printf("decoder: %d requests, %d cancelled, %d pages checked, %d slots retired\n", requestsEach, d.cancelled, d.pages, d.retired)
	return nil
}

// readOutcomes returns at the first request that failed, whose tags will never come.
func readOutcomes(conn net.Conn, outcomes chan<- outcome) error {
	for answers := json.NewDecoder(conn); ; {
		var result outcome
		if err := answers.Decode(&result); err != nil {
			return err
		}
		if result.Error != "" {
			return fmt.Errorf("request %d: the prefill process says: %q", result.Request, result.Error)
		}
		outcomes <- result
	}
}

func isCancelled(request int) bool { return request%4 == 1 }

// receive checks each layer of a request when its tag comes.
func (d *decoder) receive(ctx context.Context, request int) error {
	for layer := range layers {
		if err := d.link.Wait(ctx, tagOf(request, layer)); err != nil {
			return err
		}
		if err := d.region.Flush(ctx); err != nil { // a cache in a GPU needs this
			return err
		}
		want := make([]byte, pageSize)
		for i, slot := range d.held[request] {
			computePage(want, request, layer, i)
			if !bytes.Equal(want, d.cache[pageOffset(layer, slot):][:pageSize]) {
				return fmt.Errorf("request %d, layer %d: page %d is wrong", request, layer, i)
			}
			d.pages++
		}
		if isCancelled(request) {
			d.cancelled++
			return d.orders.Encode(order{Request: request, Cancel: true})
		}
	}
	return nil
}

// release frees a request's slots, unless a page may yet land in them.
func (d *decoder) release(ctx context.Context, result outcome) error {
	if isCancelled(result.Request) { // a link keeps each tag until it is waited for
		for _, layer := range result.Layers {
			if layer == 0 {
				continue
			}
			if err := d.link.Wait(ctx, tagOf(result.Request, layer)); err != nil {
				return err
			}
		}
	}
	if result.Settled {
		d.free = append(d.free, d.held[result.Request]...)
	} else {
		d.retired += slotsPerRequest
	}
	delete(d.held, result.Request)
	return nil
}
