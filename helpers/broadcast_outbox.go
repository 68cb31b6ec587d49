package helpers

import (
	"context"
	"encoding/json"
	"sync"
	"time"
)

// outbox puts values in a store without blocking. Of the values that wait for one key, only
// the latest is put.
type outbox struct {
	store  Store
	ctx    context.Context
	cancel context.CancelFunc
	failed func(error)

	mu sync.Mutex
	// waiting has a key while a goroutine serves it, with nil if there is no further value.
	waiting map[string]any
	closed  bool
	puts    sync.WaitGroup
}

// newOutbox returns one that outlasts ctx, so that a cancelled call can say so.
func newOutbox(ctx context.Context, store Store, failed func(error)) *outbox {
	o := &outbox{store: store, failed: failed, waiting: map[string]any{}}
	o.ctx, o.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return o
}

func (o *outbox) put(key string, value any) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	_, served := o.waiting[key]
	o.waiting[key] = value
	if !served {
		o.puts.Go(func() { o.serve(key) })
	}
}

func (o *outbox) serve(key string) {
	for value := o.take(key); value != nil; value = o.take(key) {
		data, err := json.Marshal(value)
		if err == nil {
			err = o.store.Put(o.ctx, key, data)
		}
		if err != nil {
			o.failed(err)
		}
	}
}

func (o *outbox) take(key string) any {
	o.mu.Lock()
	defer o.mu.Unlock()
	value := o.waiting[key]
	o.waiting[key] = nil
	if value == nil {
		delete(o.waiting, key)
	}
	return value
}

// close puts what waits, and then a last value unless that is nil. It gives up on a store
// that does not answer.
func (o *outbox) close(key string, last any) {
	const patience = 2 * time.Second
	defer o.cancel()
	defer time.AfterFunc(patience, o.cancel).Stop()
	o.mu.Lock()
	o.closed = true
	o.mu.Unlock()
	o.puts.Wait()
	if last != nil {
		o.waiting[key] = last
		o.serve(key)
	}
}
