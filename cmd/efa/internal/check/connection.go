package check

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"
)

var (
	errHungUp   = errors.New("hung up")
	errSilent   = errors.New("did not answer")
	errNonsense = errors.New("sent what efa check does not")
)

// connection carries messages between rank 0 and one rank.
type connection struct {
	conn net.Conn
	// inbox has no buffer, so a message is taken before the end of the stream is seen.
	inbox chan message
	// ended is closed when nothing more can be read, and err then says why.
	ended chan struct{}
	err   error
	close func()
}

func newConnection(conn net.Conn) *connection {
	closed := make(chan struct{})
	c := &connection{conn: conn, inbox: make(chan message), ended: make(chan struct{}), close: sync.OnceFunc(func() {
		close(closed)
		_ = conn.Close() // whatever mattered has been written
	})}
	go func() {
		defer close(c.ended)
		c.err = c.read(closed)
	}()
	return c
}

func (c *connection) read(closed <-chan struct{}) error {
	lines := bufio.NewScanner(c.conn)
	lines.Buffer(nil, maxMessage)
	for lines.Scan() {
		var m message
		if json.Unmarshal(lines.Bytes(), &m) != nil || m.Protocol == 0 {
			return errNonsense
		}
		select {
		case c.inbox <- m:
		case <-closed:
			return errHungUp
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return errNonsense
	}
	return errHungUp
}

// send leaves a failure for the next receive to find.
func (c *connection) send(m message, timeout time.Duration) {
	m.Protocol = protocol
	_ = c.conn.SetWriteDeadline(time.Now().Add(timeout))
	_ = json.NewEncoder(c.conn).Encode(m)
}

func (c *connection) receive(ctx context.Context, timeout time.Duration) (message, error) {
	select {
	case m := <-c.inbox:
		return m, nil
	case <-c.ended:
		return message{}, c.err
	case <-time.After(timeout):
		return message{}, errSilent
	case <-ctx.Done():
		return message{}, context.Cause(ctx)
	}
}

func (c *connection) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

// acceptEach runs greet on each connection, at most limit at a time, until the listener
// is closed. Running out of descriptors only delays it.
func acceptEach(listener net.Listener, limit int, greet func(net.Conn)) {
	greeting := make(chan struct{}, limit)
	for {
		greeting <- struct{}{}
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		go func() {
			defer func() { <-greeting }()
			if err != nil {
				time.Sleep(time.Second)
				return
			}
			greet(conn)
		}()
	}
}

// ipOf is the zero Addr for a connection within the process.
func ipOf(address net.Addr) netip.Addr {
	tcp, _ := address.(*net.TCPAddr)
	return tcp.AddrPort().Addr().Unmap()
}
