package srdnet

import (
	"context"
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
	accepted  map[connID]bool  // the remoteID of each accepted connection, to detect a repeated open
	urlPorts  map[uint16]bool  // those that dialed connections use
	lastPort  uint16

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
		cfg:   cfg,
		conns: map[connID]*conn{}, accepted: map[connID]bool{}, urlPorts: map[uint16]bool{},
		peers: map[endpointID]*peer{}, handles: map[efa.GID]*handle{},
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

// DialContext connects to the listener whose Addr has the text address. The network is
// "srd", or "tcp", which is what net/http passes. Once it has returned, ctx has no effect on
// the connection, which has a CloseWrite method as *net.TCPConn does.
//
// An error is a *net.OpError. It matches syscall.ECONNREFUSED if the peer is gone, does not
// listen or is at a limit, and syscall.ETIMEDOUT if it is silent for Config.Timeout.
func (ep *Endpoint) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	failure := &net.OpError{Op: "dial", Net: networkName, Err: checkNetwork(network)}
	if failure.Err != nil {
		return nil, failure
	}
	to, err := parseAddress(address)
	if err == nil {
		remote := addr{to, listenerURLPort}
		var c *conn
		if c, err = ep.orClosed().dial(ctx, remote); err == nil {
			return c, nil
		}
		failure.Addr = remote
	}
	failure.Err = err
	return nil, failure
}

func (e *endpoint) dial(ctx context.Context, remote addr) (*conn, error) {
	if ctx == nil {
		return nil, errNilContext
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.unlock()
	switch {
	case e.err != nil:
		return nil, e.err
	case e.openConns >= e.cfg.MaxConns:
		return nil, errTooMany
	}
	c, err := e.newConn(remote)
	if err != nil {
		return nil, err
	}
	for e.lastPort++; e.lastPort <= listenerURLPort || e.urlPorts[e.lastPort]; {
		e.lastPort++
	}
	c.local.urlPort, e.urlPorts[e.lastPort] = e.lastPort, true
	c.update()
	e.flush()

	defer context.AfterFunc(ctx, func() { wake(&c.readable) })()
	for c.dialing() && c.err == nil {
		if err := ctx.Err(); err != nil {
			c.fail(err)
		} else {
			c.readable.Wait()
		}
	}
	if c.dialing() {
		c.close()
		return nil, c.err
	}
	return c, nil
}

// Close closes the listener and resets the open connections, whose calls then fail with
// [net.ErrClosed]. It waits until the bytes of the closed connections have arrived, and frees
// the device. A silent peer holds it up for Config.Timeout and one second more, at most.
func (ep *Endpoint) Close() (err error) {
	e := ep.orClosed()
	if e.ticker == nil {
		return nil
	}
	e.closeOnce.Do(func() {
		e.mu.Lock()
		e.refuseNew(net.ErrClosed)
		for _, c := range e.conns {
			if !c.closed {
				c.abort(net.ErrClosed)
			}
		}
		e.waitUntil(e.cfg.Timeout, func() bool { return len(e.conns) == 0 })
		e.waitUntil(min(e.cfg.Timeout, time.Second), func() bool { return len(e.handles) == 0 }) // until the resets have arrived
		e.stop(net.ErrClosed)
		e.mu.Unlock()

		if err = e.dev.close(); err == nil { // closing the CQ ends the loop's wait
			e.loop.Wait()
		}
	})
	return err
}

// waitUntil releases the lock until done holds, or limit has passed.
func (e *endpoint) waitUntil(limit time.Duration, done func() bool) {
	expiry := deadline{}
	expiry.set(time.Now().Add(limit), &e.released)
	defer expiry.set(time.Time{}, nil)
	for e.flush(); !done() && !expiry.passed(); {
		e.released.Wait()
	}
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
