package helpers

import (
	"fmt"
	"sync"

	"github.com/efa-go/verbs/helpers/internal/engine"
)

// Lease lends a [Region] to the peer of one [Link], until Close takes it back. It guards against
// mistakes and faults, not against a hostile peer, which holds the keys to the whole Region.
type Lease struct {
	_      [0]sync.Mutex // so that go vet flags a copy
	region *Region
	state  *engine.Lease
}

// Lease lends r to l's peer. It costs no command and no message, so a server takes one for each
// request. A Link may have 65,536 open leases, and beyond that the error matches syscall.ENOBUFS.
func (l *Link) Lease(r *Region) (*Lease, error) {
	const op = "lease region"
	switch {
	case l.isZero():
		return nil, closed(op, "Link")
	case r.isClosed():
		return nil, closed(op, "Region")
	case r.state.transport != l.transport:
		return nil, invalid(op, "the Region belongs to another Transport; register the memory with the Link's")
	}
	state, err := l.state.Lease(r.state.memory)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", op, err)
	}
	return &Lease{region: r, state: state}, nil
}

// Remote returns what the peer needs to read or write the Region. That works only on the
// lease's Link, and only until Close, after which transfers fail with [ErrRevoked]. After Close,
// Remote is empty.
func (l *Lease) Remote() RemoteRegion {
	if l == nil || l.state == nil {
		return RemoteRegion{}
	}
	record := l.region.record()
	if !l.state.Bind(&record) {
		return RemoteRegion{}
	}
	return RemoteRegion{record}
}

// Close takes the memory back. Once it has returned nil, nothing is written through the lease,
// and no read through it that succeeds has seen later bytes. That holds whether the peer is busy,
// has not yet got the record, is frozen or is cut off.
//
// It takes a round trip, or about a second if the peer does not answer. The Link and its other
// leases go on. Closing the Link or the Region closes its leases, and so does [ErrPeerGone].
func (l *Lease) Close() error {
	if l == nil || l.state == nil {
		return nil
	}
	if err := l.state.Close(); err != nil {
		return fmt.Errorf("close lease: %w", err)
	}
	return nil
}
