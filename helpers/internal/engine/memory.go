package engine

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
	"github.com/efa-go/verbs/internal/gpuflush"
)

// maxStale is how many closed regions are remembered before the next Admit revokes them all.
const maxStale = 1024

// Memory is a local region. MRs[card][part] is one part's MR on one card. All parts but the
// last are equally long, and every card has the same parts.
type Memory struct {
	MRs [][]*efa.MR

	engine    *Engine
	number    uint64           // zero until Admit
	gpu       gpuflush.Context // nil for host memory
	published atomic.Bool      // a record of it exists that no lease covers
	closed    atomic.Bool
	leases    map[*Lease]struct{} // guarded by the Engine's lock

	// closing makes Close wait for an earlier Close, and for any Flush. A Flush may make an address
	// handle, and only an open region keeps the Engine from closing meanwhile.
	closing sync.RWMutex
}

// regions keeps a closed region's record from reaching later memory. A card reuses keys, so
// such a record would open any region that has its key and its addresses.
type regions struct {
	last     atomic.Uint64 // number
	revoking sync.Mutex
	stale    []staleRegion // guarded by the Engine's lock
}

// staleRegion is a closed region that peers have not been told of.
type staleRegion struct {
	number uint64
	span   Span
}

// Span is the addresses from Start up to End.
type Span struct{ Start, End uint64 }

// Anywhere stands for memory whose addresses are not yet known.
var Anywhere = Span{End: math.MaxUint64}

func (s Span) overlaps(other Span) bool { return s.Start < other.End && other.Start < s.End }

// NewMemory returns a region with no MRs yet.
func (e *Engine) NewMemory() *Memory {
	return &Memory{engine: e, MRs: make([][]*efa.MR, len(e.cards))}
}

// RevokeStale returns once no record of a closed region can reach span. It must come before the
// registration, since a card takes requests from the moment that it gives a key.
func (e *Engine) RevokeStale(span Span) error {
	e.regions.revoking.Lock()
	defer e.regions.revoking.Unlock()
	e.mu.Lock()
	stale := e.regions.stale
	if len(stale) < maxStale && !slices.ContainsFunc(stale, func(r staleRegion) bool { return r.span.overlaps(span) }) {
		e.mu.Unlock()
		return nil
	}
	numbers := make([]uint64, len(stale))
	for i, r := range stale {
		numbers[i] = r.number
	}
	done := make(chan error, 1)
	e.host.RevokeRegions(numbers, func(err error) {
		if err == nil {
			e.regions.stale = slices.Delete(e.regions.stale, 0, len(numbers))
		}
		done <- err
	})
	e.unlock()
	return <-done
}

// Admit makes m usable, once it has its MRs.
func (m *Memory) Admit() error {
	e, first := m.engine, m.MRs[0][0]
	m.number = e.regions.last.Add(1)
	m.gpu = gpuflush.Of(first)
	if m.gpu != nil && first.Access()&efa.AccessLocalWrite != 0 {
		e.gpus.add(m)
	}
	if first.Access()&(efa.AccessRemoteRead|efa.AccessRemoteWrite) == 0 {
		return nil
	}
	return e.RevokeStale(m.span()) // for a region that closed during the registration
}

// span covers m's addresses on every card.
func (m *Memory) span() Span {
	span := Span{Start: math.MaxUint64}
	for _, mr := range slices.Concat(m.MRs...) {
		span.Start = min(span.Start, mr.Addr())
		span.End = max(span.End, mr.Addr()+uint64(mr.Len()))
	}
	return span
}

// Number tells m from the Engine's other regions, closed ones too.
func (m *Memory) Number() uint64 { return m.number }

// Publish notes that peers may get a record of m without a lease. It reports false if m is closed.
func (m *Memory) Publish() bool {
	m.published.Store(true)
	return !m.Closed()
}

// Closed reports whether the region is closed, or being closed.
func (m *Memory) Closed() bool { return m.closed.Load() || m.MRs[0][0].Closed() }

// Close closes the leases, and then deregisters the MRs, concurrently.
func (m *Memory) Close() error {
	m.closing.Lock()
	defer m.closing.Unlock()
	if !m.closed.Swap(true) && m.number != 0 {
		m.withdraw()
	}
	return CloseAll(slices.Concat(m.MRs...))
}

func (m *Memory) withdraw() {
	e := m.engine
	e.mu.Lock()
	// In this order the peer adds each to the end of a range.
	leases := slices.SortedFunc(maps.Keys(m.leases), func(a, b *Lease) int { return cmp.Compare(a.number, b.number) })
	for _, lease := range leases {
		lease.beginClose()
	}
	e.unlock()
	for _, lease := range leases {
		<-lease.closed // if it has failed, deregistering does what the fence could not
	}
	e.mu.Lock()
	e.host.CloseRegion(m.number)
	if m.published.Load() {
		e.regions.stale = append(e.regions.stale, staleRegion{m.number, m.span()})
	}
	e.mu.Unlock()
	if m.gpu != nil {
		_ = e.flushGPUs() // for the leases; a call that learns of a write reports this error
		e.gpus.remove(m)
	}
}

// localPart and peerPart are one MR of a local or a remote region, with its offset in the region.
type (
	localPart struct {
		mr    *efa.MR
		start int
	}
	peerPart struct {
		efa.Remote
		start int
	}
)

// part returns the MR on a card that holds offset.
func (m *Memory) part(card, offset int) localPart {
	mrs := m.MRs[card]
	if len(mrs) == 1 {
		return localPart{mr: mrs[0]}
	}
	size := mrs[0].Len()
	return localPart{mrs[offset/size], offset / size * size}
}

// remotePart returns the MR on a device of the peer that holds offset.
func remotePart(r *wire.Region, device, offset int) peerPart {
	i, start := device, 0
	for ; offset-start >= int(r.Remotes[i].Len); i += r.Devices {
		start += int(r.Remotes[i].Len)
	}
	return peerPart{r.Remotes[i], start}
}
