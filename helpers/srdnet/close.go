package srdnet

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"time"
)

const (
	// closePatience is how long a connection's Close waits while nothing reaches its peer.
	closePatience = 500 * time.Millisecond
	// resetPatience is how long Endpoint.Close waits for its resets to arrive.
	resetPatience = time.Second
)

// Close returns nil once the peer's card has every byte and the end. If it gives up first, the
// endpoint goes on delivering. Any caller may be about to exit, so a later call waits and fails alike.
func (c *conn) Close() error {
	c.e.mu.Lock()
	defer c.e.unlock()
	c.closers++
	if !c.closed {
		c.close()
		c.e.flush()
	}
	c.awaitDelivery()
	c.closers--
	switch {
	case c.owesPeer() && c.err == nil:
		return c.opError("close", stillDelivering(c.peer.sendErr))
	case c.owesPeer():
		return c.opError("close", c.failure())
	case c.sent > 0 && c.lacksEnd(): // Endpoint.Close came first, and chose a reset
		return c.opError("close", cmp.Or(c.failure(), net.ErrClosed))
	}
	return nil
}

// close is Close without the wait.
func (c *conn) close() {
	c.closed = true
	c.fin = c.fin || !c.e.closed() // Endpoint.Close has chosen a reset
	c.discarded = c.in.free()
	c.readDeadline.stop()
	c.writeDeadline.stop()
	c.unblock()
	if c.err != nil {
		c.e.openConns--
	}
	c.lastHeard = c.e.now
	c.update()
}

// awaitDelivery returns when c owes its peer nothing, or after closePatience without progress. Any
// send that reaches the peer counts as progress, since its connections take turns. The wait is in
// steps, so that a pause of this process uses up only one of them.
func (c *conn) awaitDelivery() {
	const steps = 10
	var step deadline
	defer step.stop()
	waiting := func() bool { return c.err == nil && c.owesPeer() }
	for quiet := 0; quiet < steps && waiting(); {
		arrivals := c.peer.arrivals
		step.set(time.Now().Add(closePatience/steps), &c.writable)
		for waiting() && !step.passed() {
			c.writable.Wait()
		}
		quiet++
		if c.peer.arrivals != arrivals {
			quiet = 0
		}
	}
}

// owesPeer reports whether some of what the program has written, or the end that it has asked
// for, is not known to be on the peer's card.
func (c *conn) owesPeer() bool {
	return !c.finAcked && c.undelivered > 0 || c.fin && c.lacksEnd()
}

// lacksEnd reports whether the peer's card may not have the end of the stream. It is false if a call
// has reported the failure already, or if the peer has left and cannot be waiting for the end.
func (c *conn) lacksEnd() bool {
	harmless := c.peerFinished() || c.peerLeft() && c.sent == 0
	return !c.finAcked && !c.finArrived && !c.reported && !harmless
}

func (c *conn) peerLeft() bool { return errors.Is(c.err, errReset) || errors.Is(c.err, errPeerGone) }

// peerFinished reports whether the peer ended its own stream before it left.
func (c *conn) peerFinished() bool { return c.peerLeft() && c.in.ended }

// losses are the connections that failed while they owed their peers, and have not told a caller.
type losses struct {
	open map[*conn]bool // a call may yet report these
	// Of those on which no call will follow, only the number and one error are kept.
	closed int
	first  error
}

func (l *losses) add(c *conn) {
	if !c.closed || c.closers > 0 {
		l.open[c] = true
		return
	}
	l.closed++
	l.first = cmp.Or(l.first, c.lossError())
}

func (c *conn) lossError() error { return fmt.Errorf("the one to %v: %w", c.remote, c.failure()) }

func (l *losses) err() error {
	example := l.first
	for c := range l.open {
		if example != nil {
			break
		}
		example = c.lossError()
	}
	if example == nil {
		return nil
	}
	return fmt.Errorf("%d of the connections could not deliver all that was written, as %w", l.closed+len(l.open), example)
}

// Close closes the listener and the connections, and frees the device. Their calls then fail
// with [net.ErrClosed].
//
// It first waits until the peers' cards have all that was written. The peer of a connection that
// had neither Close nor CloseWrite reads those bytes, and then gets a reset in place of io.EOF.
// A silent peer holds it up for Config.Timeout and one second more, at most.
//
// The error is a *net.OpError if a connection lost some of its stream, now or earlier, and none of
// its own calls returned that failure. A connection's Close that only gave up waiting has not.
func (ep *Endpoint) Close() (err error) {
	e := ep.orClosed()
	if e.ticker == nil {
		return nil
	}
	e.closeOnce.Do(func() {
		lost := e.finish()
		err = e.dev.close()
		if err == nil { // closing the CQ ends the loop's wait
			e.loop.Wait()
		}
		if lost != nil {
			err = &net.OpError{Op: "close", Net: networkName, Err: errors.Join(lost, err)}
		}
	})
	return err
}

// finish ends the connections, and returns their losses.
func (e *endpoint) finish() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.refuseNew(net.ErrClosed)
	for _, c := range e.conns {
		c.unblock()
		c.update()
	}
	e.flush()
	for len(e.conns) > 0 { // each delivers or times out
		e.released.Wait()
	}

	var patience deadline
	patience.set(time.Now().Add(min(e.cfg.Timeout, resetPatience)), &e.released)
	defer patience.stop()
	for len(e.handles) > 0 && !patience.passed() {
		e.released.Wait()
	}
	e.stop(net.ErrClosed)
	return e.losses.err()
}
