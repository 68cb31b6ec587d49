package srdnet

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/efa-go/verbs/helpers/internal/fifo"
)

// conn is a net.Conn. This file has its methods for callers, close.go its Close, and protocol.go
// its side of the exchange of messages. The endpoint's lock guards all that changes.
type conn struct {
	e             *endpoint
	peer          *peer
	local, remote addr
	id, remoteID  connID // the second is zero while it dials

	closed   bool  // by Close
	closers  int   // calls of Close that wait for delivery
	err      error // why it exchanges no more messages
	reported bool  // a call before Close has returned err

	in           reassembly
	discarded    bool // bytes have arrived that nobody will read
	readable     sync.Cond
	readDeadline deadline

	// There is no send buffer. Write sets unsent to its argument, and returns when all of it has
	// been copied into messages. Those stay within the peer's window, so what Write has accepted
	// can arrive even if the peer never reads.
	writing       bool
	unsent        []byte
	sent          uint64 // the offset of unsent
	sendLimit     uint64 // the end of the peer's window
	maxPayload    int
	fin, finAcked bool
	writable      sync.Cond
	writeDeadline deadline

	// What the peer has been told, and what it must be told next.
	toldLimit uint64
	toldFlags flags
	mustSend  bool // an open, or the answer to an open or a probe
	mustProbe bool

	readyNode   fifo.Node[conn] // in peer.ready
	backlogNode fifo.Node[conn] // in listener.backlog

	inFlight    int  // sends that hold a buffer
	undelivered int  // messages with bytes that have not reached the peer's card
	finArrived  bool // a message with flagFin has
	lastHeard   ticks
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

// opError makes the error that a call returns, and notes if that reports c's failure.
func (c *conn) opError(op string, err error) error {
	if c.err != nil && errors.Is(err, c.failure()) {
		c.reported = c.reported || !c.closed
		delete(c.e.losses.open, c)
	}
	return &net.OpError{Op: op, Net: networkName, Source: c.local, Addr: c.remote, Err: err}
}

// unblock makes the calls that wait on c look at its state again.
func (c *conn) unblock() {
	c.readable.Broadcast()
	c.writable.Broadcast()
}

// closedHere reports whether the program has closed c or its Endpoint.
func (c *conn) closedHere() bool { return c.closed || c.e.closed() }

// Read returns the bytes that arrived in order before it returns the error of a failed
// connection. It returns io.EOF only after the whole stream.
func (c *conn) Read(p []byte) (int, error) {
	c.e.mu.Lock()
	defer c.e.unlock()
	for {
		switch {
		case c.closedHere():
			return 0, c.opError("read", net.ErrClosed)
		case len(p) == 0:
			return 0, nil
		case c.readDeadline.passed():
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		case c.in.readable():
			n := c.in.read(p)
			c.update()
			return n, nil
		case c.in.complete():
			return 0, io.EOF
		case c.err != nil:
			return 0, c.opError("read", c.failure())
		}
		c.readable.Wait()
	}
}

// Write does not interleave its bytes with those of concurrent calls.
func (c *conn) Write(p []byte) (int, error) {
	c.e.mu.Lock()
	defer c.e.unlock()
	for c.writing && c.writeError() == nil {
		c.writable.Wait()
	}
	if err := c.writeError(); err != nil {
		return 0, c.opError("write", err)
	}

	c.writing = true
	c.unsent = p
	c.update()
	c.e.flush()
	var err error
	for len(c.unsent) > 0 {
		if err = c.writeError(); err != nil {
			err = c.opError("write", err)
			break
		}
		c.writable.Wait()
	}
	n := len(p) - len(c.unsent)
	c.writing = false
	c.unsent = nil
	c.writable.Broadcast()
	return n, err
}

func (c *conn) writeError() error {
	switch {
	case c.closedHere():
		return net.ErrClosed
	case c.writeDeadline.passed():
		return os.ErrDeadlineExceeded
	case c.fin:
		return errWriteClosed
	}
	return c.failure()
}

// failure is err as callers see it.
func (c *conn) failure() error {
	if c.in.complete() && errors.Is(c.err, errReset) {
		return errPeerClosed
	}
	return c.err
}

// CloseWrite ends the outgoing stream: the peer reads what was written, and then io.EOF. Like
// Write, it does not wait for delivery.
func (c *conn) CloseWrite() error {
	c.e.mu.Lock()
	defer c.e.unlock()
	switch {
	case c.closedHere():
		return c.opError("close", net.ErrClosed)
	case c.err != nil && !c.peerFinished():
		return c.opError("close", c.failure())
	}
	c.fin = true
	c.writable.Broadcast()
	c.update()
	return nil
}

func (c *conn) SetDeadline(t time.Time) error      { return c.setDeadlines(t, true, true) }
func (c *conn) SetReadDeadline(t time.Time) error  { return c.setDeadlines(t, true, false) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, false, true) }

func (c *conn) setDeadlines(t time.Time, read, write bool) error {
	c.e.mu.Lock()
	defer c.e.mu.Unlock()
	if c.closedHere() {
		return c.opError("set", net.ErrClosed)
	}
	if read {
		c.readDeadline.set(t, &c.readable)
	}
	if write {
		c.writeDeadline.set(t, &c.writable)
	}
	return nil
}
