package perf

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"
)

const (
	// maxLine bounds a message from the peer, and maxQuote the text of its own that is shown.
	maxLine  = 64 << 10
	maxQuote = 400

	// linger is how long an end that gives up waits for its peer to stop.
	linger = time.Second
)

// peerError is a failure that began at the other end.
type peerError struct{ error }

func blamePeer(format string, args ...any) error { return peerError{fmt.Errorf(format, args...)} }

type kind string

// The kinds of message, in the order of a run. Both ends send hello and addresses.
// Then, for each step, the leader sends begin and end, and the follower answers each
// with ok. A result closes each size, and abort may come at any time.
const (
	kindHello     kind = "hello"
	kindAddresses kind = "addresses"
	kindBegin     kind = "begin"
	kindEnd       kind = "end"
	kindOK        kind = "ok"
	kindResult    kind = "result"
	kindAbort     kind = "abort"
)

// message goes as a line of JSON. Its kind says which of the other fields is set.
type message struct {
	Kind      kind      `json:"efa"`
	Hello     hello     `json:"hello,omitzero"`
	Addresses []address `json:"addresses,omitzero"`
	Seed      uint64    `json:"seed,omitzero"`
	Posted    []uint64  `json:"posted,omitzero"`
	Result    Result    `json:"result,omitzero"`
	Reason    string    `json:"reason,omitzero"`
}

// control is the connection between the two ends.
type control struct {
	conn    net.Conn
	timeout time.Duration
	// inbox has no buffer, so a message is taken before the end of the stream is seen.
	inbox chan message
	gone  chan struct{}
}

// openControl calls fail when the peer gives up, hangs up or talks nonsense.
func openControl(ctx context.Context, conn net.Conn, timeout time.Duration, fail context.CancelCauseFunc) *control {
	c := &control{conn: conn, timeout: timeout, inbox: make(chan message), gone: make(chan struct{})}
	go func() {
		defer close(c.gone)
		fail(c.read(ctx))
	}()
	return c
}

func (c *control) read(ctx context.Context) error {
	lines := bufio.NewScanner(c.conn)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		var m message
		if json.Unmarshal(lines.Bytes(), &m) != nil || m.Kind == "" {
			return blamePeer("the peer is not efa pingpong or efa bw: it sent %.40q; check the address and the port", lines.Bytes())
		}
		if m.Kind == kindAbort {
			return blamePeer("the peer stopped: %.*q", maxQuote, m.Reason)
		}
		select {
		case c.inbox <- m:
		case <-ctx.Done():
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return blamePeer("the peer is not efa pingpong or efa bw: it sent a line of over %d bytes; check the address and the port", maxLine)
	}
	return blamePeer("the peer hung up before the run was over; see its output")
}

// send leaves a connection that is closed to the reader, which may still find the
// peer's reason in it.
func (c *control) send(m message) error {
	_ = c.conn.SetWriteDeadline(time.Now().Add(c.timeout)) // it fails only on a closed conn
	if err := json.NewEncoder(c.conn).Encode(m); errors.Is(err, os.ErrDeadlineExceeded) {
		return c.silent()
	}
	return nil
}

// expect waits for a message of one of these kinds, for the timeout and extra more.
func (c *control) expect(ctx context.Context, extra time.Duration, kinds ...kind) (message, error) {
	select {
	case m := <-c.inbox:
		if !slices.Contains(kinds, m.Kind) {
			return m, blamePeer("the peer sent %.40q where %q was due; run the same version of efa at both ends", m.Kind, kinds[0])
		}
		return m, nil
	case <-time.After(c.timeout + extra):
		return message{}, c.silent()
	case <-ctx.Done():
		return message{}, context.Cause(ctx)
	}
}

func (c *control) call(ctx context.Context, m message, answer kind) (message, error) {
	if err := c.send(m); err != nil {
		return m, err
	}
	return c.expect(ctx, 0, answer)
}

func (c *control) silent() error {
	return blamePeer("the peer was silent for %v; check that it is a running efa pingpong or efa bw, or raise --timeout", c.timeout)
}

// close tells the peer why the run failed, if it did. It then gives the peer time to
// stop, or else the peer would first see its requests fail on a QP that is gone.
func (c *control) close(failure error) {
	if failure != nil {
		_ = c.conn.SetDeadline(time.Now().Add(linger))
		_ = json.NewEncoder(c.conn).Encode(message{Kind: kindAbort, Reason: failure.Error()}) // the peer may be gone
		<-c.gone
	}
	_ = c.conn.Close() // all that matters has been answered
	<-c.gone
}
