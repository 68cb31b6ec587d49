package helpers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/efa-go/verbs/efa"
)

// Link joins a Transport to one peer's. Either side may start transfers on it, any
// number at once. [Transport.Connect] and [Transport.Join] make them.
type Link struct {
	transport *Transport
	session   sessionID
	peer      address
	paths     []*path
	rotation  atomic.Uint32 // spreads short jobs over the paths
	sent      atomic.Uint64 // notices
	mailbox   mailbox

	life  context.Context
	end   context.CancelFunc
	inUse sync.RWMutex // workers read-lock it
}

// path is a local device and one of the peer's.
type path struct {
	port          *port
	local, remote int // places among the devices of each side
	peer          *Peer
	bytes         atomic.Int64
	failure       atomic.Pointer[pathFailure]
}

type pathFailure struct {
	err      error
	timedOut time.Time // zero for a failure that costs nothing to meet again
}

// link makes the address handles for a peer. Both sides pair their devices alike, so
// each target has a handle for just the devices that will reach it.
func (t *Transport) link(op string, session sessionID, peer address) (*Link, error) {
	l := &Link{transport: t, session: session, peer: peer}
	l.life, l.end = context.WithCancel(context.Background())
	err := t.whileOpen(op, func() (err error) {
		if t.links[peer.session] != nil {
			return invalid(op, "the peer sent the record of an earlier meeting; each needs a fresh call of Connect or Join")
		}
		for i := range max(len(t.ports), len(peer.endpoints)) {
			p := &path{local: i % len(t.ports), remote: i % len(peer.endpoints)}
			p.port = t.ports[p.local]
			if p.peer, err = peer.endpoints[p.remote].Peer(p.port.pd); err != nil {
				return errors.Join(err, closeAll(l.paths))
			}
			l.paths = append(l.paths, p)
		}
		t.links[peer.session] = l
		return nil
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Link) check(ctx context.Context, op string) error {
	switch {
	case l == nil || l.life == nil || l.life.Err() != nil:
		return closed(op, "Link")
	case ctx == nil:
		return nilContext(op)
	}
	return nil
}

// choosePaths returns the paths that have op. Those that timed out lately are the reserve.
func (l *Link) choosePaths(op efa.Op) (fit, reserve []*path) {
	first := int(l.rotation.Add(1) % uint32(len(l.paths)))
	for i := range l.paths {
		p := l.paths[(first+i)%len(l.paths)]
		switch failure := p.failure.Load(); {
		case !p.port.has(op):
		case failure != nil && time.Since(failure.timedOut) < l.transport.cfg.Timeout:
			reserve = append(reserve, p)
		default:
			fit = append(fit, p)
		}
	}
	return fit, reserve
}

// PathStatus describes one pair of devices of a Link.
type PathStatus struct {
	// Device is the local device's name, and Peer the address of the peer's.
	Device string
	Peer   efa.GID
	// Bytes is how much this side's transfers have moved over the path.
	Bytes int64
	// Err is the path's latest failure, if it has had one.
	Err error
}

// Paths describes the pairs of devices, as many as the side with more devices has. It
// is how to learn of a failure that the other paths made up for.
func (l *Link) Paths() []PathStatus {
	if l == nil {
		return nil
	}
	all := make([]PathStatus, len(l.paths))
	for i, p := range l.paths {
		all[i] = PathStatus{Device: p.port.dev.Name(), Peer: p.peer.AH.GID(), Bytes: p.bytes.Load()}
		if failure := p.failure.Load(); failure != nil {
			all[i].Err = failure.err
		}
	}
	return all
}

// Close ends the calls that use l, with [efa.ErrClosed], and frees its address handles.
// The peer is not told. Closing the Transport closes its Links too.
func (l *Link) Close() error {
	if l == nil || l.life == nil {
		return nil
	}
	l.end()
	l.inUse.Lock()
	defer l.inUse.Unlock()
	err := closeAll(l.paths)

	t := l.transport
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.links[l.peer.session] == l {
		delete(t.links, l.peer.session)
	}
	return err
}

func (p *path) String() string { return fmt.Sprintf("%s to %v", p.port.dev.Name(), p.peer.AH.GID()) }

func (p *path) Close() error { return p.peer.Close() }

func (p *path) fail(err error) {
	failure := &pathFailure{err: err}
	completion, ok := errors.AsType[*efa.CompletionError](err)
	if ok && completion.WC.Status == efa.WCRespTimeoutErr || errors.Is(err, os.ErrDeadlineExceeded) {
		failure.timedOut = time.Now()
	}
	p.failure.Store(failure)
}
