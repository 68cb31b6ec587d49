package perf

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// DefaultPort is where a listener waits, unless it is given another port.
const DefaultPort = "7471"

const redialAfter = 50 * time.Millisecond

// Listen opens a TCP listener for the flag --listen.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	network := "tcp"
	if literal, err := netip.ParseAddrPort(address); err == nil && literal.Addr().Is4() {
		network = "tcp4" // or 0.0.0.0 would take IPv6 too
	}
	listener, err := new(net.ListenConfig).Listen(ctx, network, address)
	if err != nil {
		return nil, fmt.Errorf("%w; give --listen an address of this host and a free port", err)
	}
	return listener, nil
}

// Accept returns the first connection that begins as a peer's does, and closes listener. It
// drops those that send other bytes, or none for the timeout, as health probes do.
func Accept(ctx context.Context, listener net.Listener, timeout time.Duration) (net.Conn, error) {
	defer listener.Close()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	peers := make(chan net.Conn)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				stop(err)
				return
			}
			go offerIfPeer(ctx, conn, timeout, peers)
		}
	}()
	select {
	case conn := <-peers:
		return conn, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// bufferedConn is a connection whose first bytes have been peeked at.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// offerIfPeer closes conn unless peers takes it.
func offerIfPeer(ctx context.Context, conn net.Conn, timeout time.Duration, peers chan<- net.Conn) {
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	keep := context.AfterFunc(waiting, func() { _ = conn.Close() })
	reader := bufio.NewReader(conn)
	if start, _ := reader.Peek(len(messageStart)); string(start) != messageStart || !keep() {
		return
	}
	select {
	case peers <- bufferedConn{conn, reader}:
	case <-ctx.Done():
		_ = conn.Close() // another peer came first
	}
}

// Dial tries again while the connection is refused, so that either end may start first.
func Dial(ctx context.Context, address string, timeout time.Duration) (net.Conn, error) {
	deadline := time.Now().Add(timeout)
	for {
		conn, err := (&net.Dialer{Timeout: max(time.Until(deadline), redialAfter)}).DialContext(ctx, "tcp", address)
		switch {
		case err == nil:
			return conn, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case !errors.Is(err, syscall.ECONNREFUSED) || time.Now().After(deadline):
			return nil, fmt.Errorf("%w; start the other end with --listen, and let the security group pass that TCP port", err)
		}
		time.Sleep(redialAfter)
	}
}
