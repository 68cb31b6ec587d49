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
	"sync"
	"time"

	"github.com/efa-go/verbs/internal/errtext"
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

// FromPeer reports whether a run's failure began at the other end.
func FromPeer(err error) bool {
	_, ok := errors.AsType[peerError](err)
	return ok
}

type kind string

// The kinds of message, in the order of a run. Both ends send hello and addresses.
// Then, for each step, the client sends begin and end, and the server answers each
// with ok. The client's result closes each size. In a bidirectional run the client first
// sends collect, which the server answers with the latencies and the result of the reverse
// flows. At any time failed may end one pair, and abort the run. An end whose requests are
// still completing sends busy, as a slow pair's queue may take any time to drain.
const (
	kindHello     kind = "hello"
	kindAddresses kind = "addresses"
	kindBegin     kind = "begin"
	kindEnd       kind = "end"
	kindOK        kind = "ok"
	kindCollect   kind = "collect"
	kindLatencies kind = "latencies"
	kindResult    kind = "result"
	kindBusy      kind = "busy"
	kindFailed    kind = "failed"
	kindAbort     kind = "abort"
)

// messageStart begins every message, in every version. A listener knows a peer by it.
const messageStart = `{"efa":`

// message goes as a line of JSON. Its kind says which of the other fields is set.
type message struct {
	Kind      kind       `json:"efa"`
	Hello     hello      `json:"hello,omitzero"`
	Addresses []*address `json:"addresses,omitzero"`
	Seed      uint64     `json:"seed,omitzero"`
	WarmUp    bool       `json:"warm_up,omitzero"`
	Posted    []uint64   `json:"posted,omitzero"`
	Latencies latencies  `json:"latencies,omitzero"`
	Pair      int        `json:"pair,omitzero"`
	Result    Result     `json:"result,omitzero"`
	Reason    string     `json:"reason,omitzero"`
}

// control is the connection between the two ends.
type control struct {
	conn    net.Conn
	timeout time.Duration
	sending sync.Mutex
	// inbox has no buffer, so a message is taken before the end of the stream is seen.
	inbox chan message
	busy  chan struct{}
	gone  chan struct{}
}

func newControl(conn net.Conn, timeout time.Duration) *control {
	return &control{conn: conn, timeout: timeout, inbox: make(chan message), busy: make(chan struct{}, 1), gone: make(chan struct{})}
}

// start calls fail when the peer gives up, hangs up or breaks the protocol. It calls
// pairFailed for a failed message, before it delivers the next one.
func (c *control) start(ctx context.Context, fail context.CancelCauseFunc, pairFailed func(index int, err error)) {
	go func() {
		defer close(c.gone)
		fail(c.read(ctx, pairFailed))
	}()
}

func (c *control) read(ctx context.Context, pairFailed func(int, error)) error {
	lines := bufio.NewScanner(c.conn)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		var m message
		if json.Unmarshal(lines.Bytes(), &m) != nil || m.Kind == "" {
			return blamePeer("the peer is not efa pingpong or efa bw: it sent %.40q; check the address and the port", lines.Bytes())
		}
		switch m.Kind {
		case kindAbort:
			return blamePeer("the peer stopped: %.*q", maxQuote, m.Reason)
		case kindFailed:
			pairFailed(m.Pair, blamePeer("the peer says %.*q", maxQuote, m.Reason))
			continue
		case kindBusy:
			select {
			case c.busy <- struct{}{}:
			default:
			}
			continue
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
	c.sending.Lock()
	defer c.sending.Unlock()
	_ = c.conn.SetWriteDeadline(time.Now().Add(c.timeout)) // it fails only on a closed conn
	if err := json.NewEncoder(c.conn).Encode(m); errors.Is(err, os.ErrDeadlineExceeded) {
		return c.silent()
	}
	return nil
}

// expect waits for a message of one of these kinds, for the timeout and extra more.
// That time starts again whenever the peer says that it is busy.
func (c *control) expect(ctx context.Context, extra time.Duration, kinds ...kind) (message, error) {
	for {
		select {
		case m := <-c.inbox:
			if !slices.Contains(kinds, m.Kind) {
				return m, blamePeer("the peer sent %.40q where %q was due; run the same version of efa at both ends", m.Kind, kinds[0])
			}
			return m, nil
		case <-c.busy:
		case <-time.After(c.timeout + extra):
			return message{}, c.silent()
		case <-ctx.Done():
			return message{}, context.Cause(ctx)
		}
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
		_ = json.NewEncoder(c.conn).Encode(message{Kind: kindAbort, Reason: errtext.Message(failure)}) // the peer may be gone
		<-c.gone
	}
	_ = c.conn.Close() // all that matters has been answered
	<-c.gone
}
