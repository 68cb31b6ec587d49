package srdnet

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// conn is a net.Conn. This file has its methods for callers, and protocol.go its side of the
// exchange of messages. The endpoint's lock guards all that changes.
type conn struct {
	e             *endpoint
	peer          *peer
	local, remote addr
	id, remoteID  connID // the second is zero while it dials

	closed bool  // by Close
	err    error // why it exchanges no more messages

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
	queued    bool // in peer.ready

	inFlight  int // sends that have not yet succeeded
	lastHeard ticks
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: networkName, Source: c.local, Addr: c.remote, Err: err}
}

// closedHere reports whether the program has closed c or its Endpoint.
func (c *conn) closedHere() bool { return c.closed || errors.Is(c.e.err, net.ErrClosed) }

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
			return 0, c.opError("read", c.err)
		}
		c.readable.Wait()
	}
}

// Write does not interleave its bytes with those of concurrent calls.
func (c *conn) Write(p []byte) (int, error) {
	c.e.mu.Lock()
	defer c.e.unlock()
	err := c.writeError()
	for ; err == nil && c.writing; err = c.writeError() {
		c.writable.Wait()
	}
	if err != nil {
		return 0, c.opError("write", err)
	}

	c.writing, c.unsent = true, p
	c.update()
	for c.e.flush(); len(c.unsent) > 0; c.writable.Wait() {
		if err = c.writeError(); err != nil {
			err = c.opError("write", err)
			break
		}
	}
	n := len(p) - len(c.unsent)
	c.writing, c.unsent = false, nil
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
	case c.in.complete() && errors.Is(c.err, errReset):
		return errPeerClosed
	}
	return c.err
}

// CloseWrite ends the outgoing stream: the peer reads what was written, and then io.EOF.
func (c *conn) CloseWrite() error {
	c.e.mu.Lock()
	defer c.e.unlock()
	switch {
	case c.closedHere():
		return c.opError("close", net.ErrClosed)
	case c.err != nil && !c.in.complete():
		return c.opError("close", c.err)
	}
	c.fin = true
	c.writable.Broadcast()
	c.update()
	return nil
}

// Close does not block. The endpoint goes on to deliver what was written.
func (c *conn) Close() error {
	c.e.mu.Lock()
	defer c.e.unlock()
	c.close()
	return nil
}

func (c *conn) close() {
	if c.closed {
		return
	}
	c.closed, c.fin, c.discarded = true, true, c.in.free()
	c.readDeadline.set(time.Time{}, nil)
	c.writeDeadline.set(time.Time{}, nil)
	c.readable.Broadcast()
	c.writable.Broadcast()
	if c.err != nil {
		c.e.openConns--
	}
	c.lastHeard = c.e.now
	c.update()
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
