package helpers

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// frameQueue holds frames for one reader. Adding never blocks, so that a slow rank or a slow
// watcher holds up no other.
type frameQueue struct {
	mu     sync.Mutex
	frames []frame
	bytes  int64
	// ready has a token if there may be frames.
	ready chan struct{}
}

func newFrameQueue() *frameQueue { return &frameQueue{ready: make(chan struct{}, 1)} }

// How far a reader may fall behind. The bytes leave room for the largest result of an AllGather.
const (
	maxBacklog      = 1 << 20
	maxBacklogBytes = 2 * maxGatherTotal
)

// add takes f in any case. After an overflow the caller must give the reader up.
func (q *frameQueue) add(f frame) (overflow bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.frames = append(q.frames, f)
	q.bytes += int64(len(f.key) + len(f.value))
	select {
	case q.ready <- struct{}{}:
	default:
	}
	return len(q.frames) > maxBacklog || q.bytes > maxBacklogBytes
}

func (q *frameQueue) takeAll() []frame {
	q.mu.Lock()
	defer q.mu.Unlock()
	frames := q.frames
	q.frames = nil
	q.bytes = 0
	return frames
}

const heartbeatsPerTimeout = 5

// groupConn is the connection between rank 0 and another rank, at either end.
type groupConn struct {
	conn   *tls.Conn
	outbox *frameQueue
	// heard is set by each read, and silent once the peer has missed its heartbeats.
	heard, silent atomic.Bool
	// closed is done once the socket is closed.
	closed context.Context
	close  func()
}

func newGroupConn(conn *tls.Conn) *groupConn {
	closed, cancel := context.WithCancel(context.Background())
	return &groupConn{conn: conn, outbox: newFrameQueue(), closed: closed, close: func() {
		_ = conn.NetConn().Close() // TLS's own Close could block, and frameBye does its job
		cancel()
	}}
}

func (c *groupConn) Read(p []byte) (int, error) {
	n, err := c.conn.Read(p)
	c.heard.Store(true)
	return n, err
}

func (c *groupConn) send(f frame) {
	if c.closed.Err() != nil {
		return
	}
	overflow := c.outbox.add(f)
	if overflow {
		c.close()
	}
}

// sayBye returns when the peer has read everything and hung up, or after timeout.
func (c *groupConn) sayBye(why leftError, timeout time.Duration) {
	c.send(leftFrame(frameBye, "", why))
	select {
	case <-c.closed.Done():
	case <-time.After(timeout):
		c.close()
	}
}

// serve passes each frame of peer to handle, and at last how the peer left to end. Only then
// does it close c, which the peer may be waiting for.
func (c *groupConn) serve(peer int, timeout time.Duration, handle func(frame) error, end func(leftError)) {
	silence := leftf("rank %d was silent for %v, and counts as frozen or cut off", peer, timeout)
	silence.silent = true
	var tasks sync.WaitGroup
	tasks.Go(c.write)
	tasks.Go(func() { c.beat(timeout, silence) })
	end(c.read(peer, silence, handle))
	c.close()
	tasks.Wait()
}

func (c *groupConn) read(peer int, silence leftError, handle func(frame) error) leftError {
	for {
		f, err := readFrame(c)
		if err == nil && f.kind == frameBye {
			why := f.departure()
			why.closed = !why.silent
			return why
		}
		if err == nil && f.kind != frameHeartbeat {
			err = handle(f)
		}
		switch {
		case err == nil:
		case c.silent.Load():
			return silence
		case errors.Is(err, errBadFrame):
			return leftf("rank %d was dropped: %v", peer, err)
		default:
			return leftf("rank %d has died, or the connection to it was lost; see its output", peer)
		}
	}
}

// write leaves a broken connection to the reader, which may still find the peer's reason in it.
func (c *groupConn) write() {
	buffer := bufio.NewWriter(c.conn)
	for {
		select {
		case <-c.outbox.ready:
		case <-c.closed.Done():
			return
		}
		for _, f := range c.outbox.takeAll() {
			_ = f.writeTo(buffer) // Flush returns the same error
		}
		if buffer.Flush() != nil {
			return
		}
	}
}

// beat sends heartbeats, and closes c if the peer sends nothing for timeout. It counts ticks and
// does not read the clock, so that a process that was itself paused does not blame its peer.
func (c *groupConn) beat(timeout time.Duration, silence leftError) {
	ticks := time.Tick(timeout / heartbeatsPerTimeout)
	for missed := 0; missed < heartbeatsPerTimeout; {
		select {
		case <-ticks:
		case <-c.closed.Done():
			return
		}
		c.send(frame{kind: frameHeartbeat})
		missed++
		if c.heard.Swap(false) {
			missed = 0
		}
	}
	c.silent.Store(true)
	c.sayBye(silence, 50*time.Millisecond) // for the peer to find if it comes back to life
}
