package srdnet

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/efa-go/verbs/efa"
)

// Endpoint listens and dials on one EFA device. All its connections share one QP and one
// goroutine. It is safe for concurrent use, and a copy is the same Endpoint. One that is nil,
// or did not come from [Open], acts as closed.
type Endpoint struct{ state *endpoint }

// endpoint has one lock, for its own state and for that of its listener, peers and
// connections. The goroutine that changes that state (a caller, the receive loop or a timer)
// also sends the messages that result: see unlock.
type endpoint struct {
	cfg       Config
	dev       device
	closeOnce sync.Once
	loop      sync.WaitGroup

	mu       sync.Mutex
	err      error     // why it takes no new connection: net.ErrClosed, or a failure of the device
	stopped  bool      // the device is not to be used any more
	released sync.Cond // signalled when a connection or an address handle is freed
	listener *listener

	conns     map[connID]*conn // those that still exchange messages
	openConns int              // for MaxConns: conns, and failed ones that have not been closed
	urlPorts  map[uint16]bool  // those that dialed connections use
	lastPort  uint16
	opens     openLog
	losses    losses

	endings []ending // these two are used within complete
	reposts []efa.RecvWR

	peers   map[endpointID]*peer
	handles map[efa.GID]*handle
	sender
	ticker *time.Timer
	now    ticks
}

// Open opens the device, and takes one QP and about 7 MB of locked memory from it. The
// Endpoint can dial at once, and refuses dials until [Endpoint.Listen].
func Open(cfg Config) (*Endpoint, error) {
	if err := cfg.setDefaults(); err != nil {
		return nil, err
	}
	e := &endpoint{
		cfg:      cfg,
		conns:    map[connID]*conn{},
		urlPorts: map[uint16]bool{},
		opens:    newOpenLog(),
		losses:   losses{open: map[*conn]bool{}},
		peers:    map[endpointID]*peer{},
		handles:  map[efa.GID]*handle{},
	}
	if err := e.dev.open(cfg); err != nil {
		return nil, errors.Join(err, e.dev.close())
	}
	e.released.L = &e.mu
	e.initSends(e.dev.sends)
	e.mu.Lock()
	defer e.unlock()
	e.ticker = time.AfterFunc(e.tickInterval(), e.tick)
	e.loop.Go(e.receiveLoop)
	return &Endpoint{e}, nil
}

// orClosed returns the state of ep, or a closed one if ep is nil or zero.
func (ep *Endpoint) orClosed() *endpoint {
	if ep == nil || ep.state == nil {
		return &endpoint{err: net.ErrClosed, stopped: true}
	}
	return ep.state
}

// closed reports whether the program has called Close.
func (e *endpoint) closed() bool { return e.err != nil && errors.Is(e.err, net.ErrClosed) }

// unlock sends what has become ready, and releases the lock.
func (e *endpoint) unlock() {
	e.flush()
	e.mu.Unlock()
}

// wake lets a timer or a context end the waits on cond. It takes the lock, so that a waiter
// that is about to sleep cannot miss it.
func wake(cond *sync.Cond) {
	cond.L.Lock()
	defer cond.L.Unlock()
	cond.Broadcast()
}

// refuseNew closes the listener, and makes later calls of Listen and DialContext fail with err.
func (e *endpoint) refuseNew(err error) {
	e.err = err
	if e.listener != nil {
		e.listener.close(err)
	}
}

// stop ends every connection without telling the peers, and closes the address handles.
func (e *endpoint) stop(err error) {
	e.stopped = true
	e.ticker.Stop()
	if e.err == nil {
		e.refuseNew(err)
	}
	for _, c := range e.conns {
		c.fail(err)
	}
	for _, p := range e.peers {
		e.disconnect(p)
	}
}
