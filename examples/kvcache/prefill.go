package main

import (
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
	link, err := transport.Connect(ctx, conn)
	if err != nil {
		return err
	}
	defer link.Close()
	cache := make([]byte, pageOffset(layers, 0))
	region, err := transport.Register(cache, 0)
	if err != nil {
		return err
	}
	defer region.Close()

	var requests sync.WaitGroup
	defer requests.Wait()
	var mu sync.Mutex // for the answers
	cancelled := map[int]chan struct{}{}
	for orders := json.NewDecoder(conn); ; {
		var o order
		if orders.Decode(&o) != nil {
			return nil // its requests end by themselves, with ErrPeerGone
		}
		if o.Cancel {
			close(cancelled[o.Request])
			continue
		}
		stop := make(chan struct{})
		cancelled[o.Request] = stop
		requests.Go(func() {
			result, err := prefill(ctx, link, region, cache, o, stop)
			if err != nil {
				result.Error = err.Error()
			}
			mu.Lock()
			defer mu.Unlock()
			_ = json.NewEncoder(conn).Encode(result) // the decoder may be dead
		})
	}
}

// prefill starts each layer's transfer as soon as it is computed, and goes on to the next.
func prefill(ctx context.Context, link *helpers.Link, region *helpers.Region, cache []byte, o order, stop <-chan struct{}) (outcome, error) {
	pages := make([]helpers.Segment, len(o.Slots))
	var transfers []*helpers.Transfer
	var failure error
	for layer := 0; layer < layers && failure == nil; layer++ {
		for i, slot := range o.Slots {
			// A real server has an allocator of its own. This one mirrors the decoder's slots.
			pages[i] = helpers.Segment{Local: pageOffset(layer, slots-1-slot), Remote: pageOffset(layer, slot), Len: pageSize}
			computePage(cache[pages[i].Local:][:pageSize], o.Request, layer, i)
		}
		transfer, err := link.StartWrite(ctx, o.Cache, region, pages, helpers.TransferConfig{Tag: tagOf(o.Request, layer)})
		if err != nil {
			failure = err
			break
		}
		transfers = append(transfers, transfer)
		select {
		case <-time.After(2 * time.Millisecond): // the next layer's computation
		case <-stop:
			failure = helpers.ErrStopped
		}
	}

	result := outcome{Request: o.Request, Settled: true}
	for layer, transfer := range transfers {
		if failure != nil {
			transfer.Stop() // unlike a cancel, this leaves nothing in the network
		}
		if err := transfer.Wait(); err == nil {
			result.Layers = append(result.Layers, layer)
		} else if !errors.Is(err, helpers.ErrStopped) {
			failure = err
		}
		result.Settled = result.Settled && transfer.Settled()
	}
	if errors.Is(failure, helpers.ErrStopped) {
		failure = nil
	}
	return result, failure
}
