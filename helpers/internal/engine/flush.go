package engine

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
	"github.com/efa-go/verbs/internal/gpuflush"
)

// gpus makes what the cards have written to GPU memory visible to CUDA. A card may acknowledge bytes
// that are still crossing PCIe, and the notice may come through another card.
type gpus struct {
	any   atomic.Bool   // regions is not empty
	dirty atomic.Uint64 // the cards that have been written through since their last flush

	mu      sync.Mutex                                // held for a whole flush, so that a second caller waits for it
	regions map[gpuflush.Context]map[*Memory]struct{} // that cards may write
}

func (g *gpus) add(m *Memory) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.regions == nil {
		g.regions = map[gpuflush.Context]map[*Memory]struct{}{}
	}
	if g.regions[m.gpu] == nil {
		g.regions[m.gpu] = map[*Memory]struct{}{}
	}
	g.regions[m.gpu][m] = struct{}{}
	g.any.Store(true)
}

func (g *gpus) remove(m *Memory) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.regions[m.gpu], m)
	if len(g.regions[m.gpu]) == 0 {
		delete(g.regions, m.gpu)
	}
	g.any.Store(len(g.regions) > 0)
}

func (g *gpus) written(cards wire.CardSet) {
	if g.any.Load() {
		g.dirty.Or(uint64(cards))
	}
}

// flushGPUs returns once CUDA can see the writes that have been announced. The caller does not
// hold the lock.
func (e *Engine) flushGPUs() error {
	g := &e.gpus
	if !g.any.Load() {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	cards := wire.CardSet(g.dirty.Swap(0))
	if cards == 0 {
		return nil
	}
	var samples []*Memory // PCIe orders a read behind the writes to the same GPU
	for _, regions := range g.regions {
		for m := range regions {
			samples = append(samples, m)
			break
		}
	}
	e.readThrough(context.Background(), cards, samples)
	var err error
	for _, m := range samples {
		err = cmp.Or(err, flushCUDA(m))
	}
	if err != nil {
		g.written(cards)
	}
	return err
}

func flushCUDA(m *Memory) error {
	if err := m.gpu.Flush(); err != nil && !m.Closed() {
		return fmt.Errorf("the data has arrived, but CUDA may not see it: %w", err)
	}
	return nil
}

// afterFlush calls f, under the lock, with the result of flushGPUs. The caller holds the lock.
func (e *Engine) afterFlush(f func(error)) {
	if !e.gpus.any.Load() {
		f(nil)
		return
	}
	e.command(func() {
		err := e.flushGPUs()
		e.mu.Lock()
		defer e.unlock()
		f(err)
	})
}

// Flush returns once the writes that the cards have acknowledged are visible in m.
func (m *Memory) Flush(ctx context.Context) error {
	if !m.closing.TryRLock() {
		return errRegionClosed
	}
	defer m.closing.RUnlock()
	if m.Closed() {
		return errRegionClosed
	}
	m.engine.readThrough(ctx, math.MaxUint64, []*Memory{m})
	if err := ctx.Err(); err != nil || m.gpu == nil {
		return err
	}
	return flushCUDA(m)
}

// readThrough has each of cards read a byte of each region, which PCIe orders after the card's
// earlier writes. If a card does not, it waits for errandTime, which is far longer than a PCIe
// write can linger.
func (e *Engine) readThrough(ctx context.Context, cards wire.CardSet, regions []*Memory) {
	ctx, cancel := context.WithTimeout(ctx, errandTime)
	defer cancel()
	var results []<-chan error
	for _, c := range e.cards {
		if cards&(1<<c.index) == 0 {
			continue
		}
		for _, m := range regions {
			results = append(results, c.readByte(m.MRs[c.index][0]))
		}
	}
	for _, result := range results {
		select {
		case err := <-result:
			if err != nil {
				<-ctx.Done()
			}
		case <-ctx.Done():
		}
	}
}

// readByte starts an RDMA read from c to itself if mr allows one, and otherwise a send to itself.
// It returns a nil channel if it cannot.
func (c *card) readByte(mr *efa.MR) <-chan error {
	r := &c.receiver
	self, err := c.loopback()
	if err != nil {
		return nil
	}
	if mr.Access()&efa.AccessRemoteRead == 0 || !c.has(efa.OpRead) {
		return r.run(efa.Send(0, self, efa.SGE{Addr: mr.Addr(), Length: 1, LKey: mr.LKey()}))
	}
	scratch := efa.SGE{Addr: r.slots.Addr() + uint64(r.slots.Len()-1), Length: 1, LKey: r.slots.LKey()}
	return r.run(efa.Read(0, self, efa.Remote{Addr: mr.Addr(), Len: 1, RKey: mr.RKey()}, scratch))
}
