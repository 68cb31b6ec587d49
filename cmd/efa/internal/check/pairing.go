package check

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

// sessionID names one session of package perf, by the card at the end that accepts it.
type sessionID struct{ Round, Card, Phase uint16 }

// sessionHeader starts each connection between two partners, in big-endian order.
type sessionHeader struct {
	Key uint64
	ID  sessionID
}

// sessionListener hands each connection from a partner to the task that waits for it.
type sessionListener struct {
	listener net.Listener
	key      uint64

	mu sync.Mutex
	// queues is nil once the listener is closed.
	queues map[sessionID]chan net.Conn
}

func newSessionListener() *sessionListener {
	var key [8]byte
	_, _ = rand.Read(key[:]) // it never fails
	return &sessionListener{key: binary.BigEndian.Uint64(key[:]), queues: map[sessionID]chan net.Conn{}}
}

func (l *sessionListener) listen(ip netip.Addr, timeout time.Duration) (port uint16, err error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, 0)))
	if err != nil {
		return 0, err
	}
	l.listener = listener
	go acceptEach(listener, maxUnidentified, func(conn net.Conn) {
		var h sessionHeader
		_ = conn.SetReadDeadline(time.Now().Add(timeout)) // it fails only on a closed conn
		if binary.Read(conn, binary.BigEndian, &h) != nil || h.Key != l.key {
			_ = conn.Close()
			return
		}
		_ = conn.SetReadDeadline(time.Time{})
		l.deliver(h.ID, conn)
	})
	return listener.Addr().(*net.TCPAddr).AddrPort().Port(), nil
}

// queue needs the lock. After close it is nil, which takes and gives nothing.
func (l *sessionListener) queue(id sessionID) chan net.Conn {
	if l.queues != nil && l.queues[id] == nil {
		l.queues[id] = make(chan net.Conn, 1)
	}
	return l.queues[id]
}

func (l *sessionListener) deliver(id sessionID, conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case l.queue(id) <- conn:
	default:
		_ = conn.Close()
	}
}

// connect returns t's end of the connection for one phase of a round.
func (l *sessionListener) connect(ctx context.Context, t task, round int, p phase, timeout time.Duration) (net.Conn, error) {
	if !t.First {
		return l.accept(ctx, sessionID{uint16(round), uint16(t.Card), uint16(p)}, timeout)
	}
	id := sessionID{uint16(round), uint16(t.Partner.Card), uint16(p)}
	if !t.Address.IsValid() {
		near, far := net.Pipe()
		l.deliver(id, far)
		return near, nil
	}
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, "tcp", t.Address.String())
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, fmt.Errorf("%w; let the hosts reach each other on all TCP ports", err)
	}
	_ = binary.Write(conn, binary.BigEndian, sessionHeader{t.Key, id}) // the session finds a failure
	return conn, nil
}

func (l *sessionListener) accept(ctx context.Context, id sessionID, timeout time.Duration) (net.Conn, error) {
	l.mu.Lock()
	queue := l.queue(id)
	l.mu.Unlock()
	select {
	case conn := <-queue:
		return conn, nil
	case <-time.After(timeout):
		return nil, fmt.Errorf("the partner did not connect within %v; let the hosts reach each other on all TCP ports", timeout)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (l *sessionListener) close() {
	if l.listener != nil {
		_ = l.listener.Close()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, queue := range l.queues {
		if len(queue) > 0 {
			_ = (<-queue).Close()
		}
	}
	l.queues = nil
}
