package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/efa-go/verbs/helpers"
)

// computePage stands for the model: it fills a page with what only that page holds.
func computePage(page []byte, request, layer, index int) {
	_, _ = rand.NewChaCha8([32]byte{byte(request), byte(request >> 8), byte(layer), byte(index)}).Read(page) // it never fails
}

// serve is the prefill process. It runs until listener is closed.
func serve(ctx context.Context, transport *helpers.Transport, listener net.Listener) error {
	var decoders sync.WaitGroup
	var mu sync.Mutex
	var failures error
	for {
		conn, err := listener.Accept()
		if err != nil {
			decoders.Wait()
			return failures
		}
		decoders.Go(func() {
			err := errors.Join(serveDecoder(ctx, transport, conn), conn.Close())
			mu.Lock()
			defer mu.Unlock()
			failures = errors.Join(failures, err)
		})
	}
}

// serveDecoder takes one decoder's orders until it leaves or dies.
func serveDecoder(ctx context.Context, transport *helpers.Transport, conn net.Conn) error {
	orders, replies := json.NewDecoder(conn), json.NewEncoder(conn)
	var first order
	if err := orders.Decode(&first); err != nil {
		return err
	}
	link, answer, err := transport.Accept(first.Offer)
	if err != nil {
		return err
	}
	defer link.Close()
	if err := replies.Encode(reply{Answer: answer}); err != nil {
		return err
	}

	var requests sync.WaitGroup
	defer requests.Wait()
	var mu sync.Mutex // for the replies
	for {
		var o order
		if orders.Decode(&o) != nil {
			return nil // its requests end by themselves, with ErrPeerGone
		}
		requests.Go(func() {
			// A decoder cancels a request by closing its lease.
			if err := prefill(ctx, transport, link, o); err != nil && !errors.Is(err, helpers.ErrRevoked) {
				mu.Lock()
				defer mu.Unlock()
				_ = replies.Encode(reply{Request: o.Request, Error: err.Error()}) // the decoder may be dead
			}
		})
	}
}

// prefill starts each layer's transfer as soon as it is computed, and goes on to the next.
func prefill(ctx context.Context, transport *helpers.Transport, link *helpers.Link, o order) error {
	// A real server registers its cache once, and has an allocator for its pages.
	cache, err := transport.Alloc(layers*len(o.Slots)*pageSize, 0)
	if err != nil {
		return err
	}
	defer cache.Close()
	pages := make([]helpers.Segment, len(o.Slots))
	var transfers []*helpers.Transfer
	for layer := 0; layer < layers && err == nil; layer++ {
		for i, slot := range o.Slots {
			pages[i] = helpers.Segment{Local: (layer*len(o.Slots) + i) * pageSize, Remote: pageOffset(layer, slot), Len: pageSize}
			computePage(cache.Bytes()[pages[i].Local:][:pageSize], o.Request, layer, i)
		}
		var transfer *helpers.Transfer
		transfer, err = link.StartWrite(ctx, o.Cache, cache, pages, helpers.TransferConfig{Tag: tagOf(o.Request, layer)})
		if err == nil {
			transfers = append(transfers, transfer)
		}
		time.Sleep(2 * time.Millisecond) // the next layer's computation
	}
	for _, transfer := range transfers {
		err = cmp.Or(err, transfer.Wait())
	}
	return err
}
