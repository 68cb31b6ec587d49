package perf

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"
)

const redialAfter = 50 * time.Millisecond

// Accept listens at address, tells bound where, and stops listening as soon as one
// peer has connected.
func Accept(ctx context.Context, address string, bound func(net.Addr)) (net.Conn, error) {
	network := "tcp"
	if literal, err := netip.ParseAddrPort(address); err == nil && literal.Addr().Is4() {
		network = "tcp4" // or 0.0.0.0 would take IPv6 too
	}
	listener, err := new(net.ListenConfig).Listen(ctx, network, address)
	if err != nil {
		return nil, fmt.Errorf("%w; give --listen an address of this host and a free port", err)
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	bound(listener.Addr())
	conn, err := listener.Accept()
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return conn, err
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
