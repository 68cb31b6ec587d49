package engine

import (
	"fmt"
	"syscall"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

// maxLeases is the most open leases of one link. It bounds what the peer must remember.
const maxLeases = 1 << 16

var errTooManyLeases = fmt.Errorf("%w: the Link has %d open leases, which is the limit; close each when its request ends",
	syscall.ENOBUFS, maxLeases)

// Lease lends a region to one link's peer.
type Lease struct {
	link    *Link
	memory  *Memory
	number  uint64
	closing bool
	closed  chan struct{}
	err     error // set before closed is
}

// Lease costs no command and no message.
func (l *Link) Lease(m *Memory) (*Lease, error) {
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	switch {
	case l.closed:
		return nil, errLinkClosed
	case l.peerClosed != nil:
		return nil, l.peerClosed
	case m.Closed():
		return nil, errRegionClosed
	case len(l.leases) >= maxLeases:
		return nil, errTooManyLeases
	}
	lease := &Lease{link: l, memory: m, number: l.protocol.NewLease(), closed: make(chan struct{})}
	if m.leases == nil {
		m.leases = map[*Lease]struct{}{}
	}
	m.leases[lease] = struct{}{}
	l.leases[lease] = struct{}{}
	return lease, nil
}

// Bind ties the record of the lease's region to the lease. It reports false once that is closed.
func (s *Lease) Bind(record *wire.Region) bool {
	s.link.engine.mu.Lock()
	defer s.link.engine.mu.Unlock()
	record.Link = s.link.inbound
	record.Lease = s.number
	return !s.closing
}

// Close returns once no request can reach the memory through s.
func (s *Lease) Close() error {
	e := s.link.engine
	e.mu.Lock()
	s.beginClose()
	e.unlockAndClaim().pollBriefly()
	<-s.closed
	if s.err != nil {
		return s.err
	}
	return e.flushGPUs()
}

func (s *Lease) beginClose() {
	if !s.closing {
		s.closing = true
		s.link.expectAnswer()
		s.link.protocol.CloseLease(s.number, s.end)
	}
}

// end does nothing the second time, as when the link ends while s is closing.
func (s *Lease) end(err error) {
	if _, open := s.link.leases[s]; !open {
		return
	}
	delete(s.link.leases, s)
	delete(s.memory.leases, s)
	s.closing = true
	s.err = err
	if err != nil { // so its record still works
		s.memory.published.Store(true)
	}
	close(s.closed)
}

// endLeases is for when a fence or the peer's close has ended them all.
func (l *Link) endLeases() {
	for lease := range l.leases {
		lease.end(nil)
	}
}
