package srdnet

import (
	"context"
	"net"
	"time"
)

// A dial repeats an open that has arrived and has no answer, at these intervals. The card then
// says if the peer's process has ended since.
const (
	firstOpenDelay = 250 * time.Millisecond
	maxOpenDelay   = time.Second
)

// DialContext connects to the listener whose Addr has the text address. The network is
// "srd", or "tcp", which is what net/http passes. Once it has returned, ctx has no effect on
// the connection, which has a CloseWrite method as *net.TCPConn does.
//
// An error is a *net.OpError. It matches syscall.ECONNREFUSED if the peer is gone, does not
// listen or is at a limit, and syscall.ETIMEDOUT if it is silent for Config.Timeout.
func (ep *Endpoint) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if err := checkNetwork(network); err != nil {
		return nil, &net.OpError{Op: "dial", Net: networkName, Err: err}
	}
	to, err := parseAddress(address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: networkName, Err: err}
	}
	remote := addr{to, listenerURLPort}
	c, err := ep.orClosed().dial(ctx, remote)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: networkName, Addr: remote, Err: err}
	}
	return c, nil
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
	c.local.urlPort = e.takeURLPort()
	c.awaitAnswer(ctx)
	if c.dialing() {
		c.close()
		return nil, c.err
	}
	return c, nil
}

func (e *endpoint) takeURLPort() uint16 {
	e.lastPort++
	for e.lastPort <= listenerURLPort || e.urlPorts[e.lastPort] {
		e.lastPort++
	}
	e.urlPorts[e.lastPort] = true
	return e.lastPort
}

// awaitAnswer sends the open, and returns when c is connected or has failed.
func (c *conn) awaitAnswer(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { wake(&c.readable) })()
	var repeat deadline
	defer repeat.stop()
	for delay := firstOpenDelay; c.dialing() && c.err == nil; delay = min(2*delay, maxOpenDelay) {
		if c.inFlight == 0 {
			c.mustSend = true
			c.update()
			c.e.flush()
		}
		repeat.set(time.Now().Add(delay), &c.readable)
		for c.dialing() && c.err == nil && !repeat.passed() {
			if err := ctx.Err(); err != nil {
				c.fail(err)
				return
			}
			c.readable.Wait()
		}
	}
}
