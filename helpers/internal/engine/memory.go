package engine

import (
	"slices"
	"sync/atomic"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// Memory is a local region. MRs[card][part] is one part's MR on one card. All parts but the
// last are equally long, and every card has the same parts.
type Memory struct {
	MRs    [][]*efa.MR
	closed atomic.Bool
}

// Closed reports whether the region is closed, or being closed.
func (m *Memory) Closed() bool { return m.closed.Load() || m.MRs[0][0].Closed() }

// Close deregisters the MRs, concurrently.
func (m *Memory) Close() error {
	m.closed.Store(true)
	return CloseAll(slices.Concat(m.MRs...))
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
