package launcher

import (
	"context"
	"net"
	"net/netip"
)

// Network is where an Address is reached: the host's network, unless the context has another. Tests
// use one in memory, since virtual time stands still while a goroutine waits on a real socket.
type Network interface {
	Listen(ctx context.Context, network, address string) (net.Listener, error)
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

type hostNetwork struct {
	net.ListenConfig
	net.Dialer
}

type networkKey struct{}

// WithNetwork returns a context with which Listen and Dial use n.
func WithNetwork(ctx context.Context, n Network) context.Context {
	return context.WithValue(ctx, networkKey{}, n)
}

func networkOf(ctx context.Context) Network {
	if n, ok := ctx.Value(networkKey{}).(Network); ok {
		return n
	}
	return new(hostNetwork)
}

// Listen opens a TCP listener at a. ctx bounds only the call.
func (a Address) Listen(ctx context.Context) (net.Listener, error) {
	network := "tcp"
	if ip, err := netip.ParseAddr(a.Host); err == nil && ip.Is4() {
		network = "tcp4" // or 0.0.0.0 would take IPv6 too
	}
	return networkOf(ctx).Listen(ctx, network, a.String())
}

// Dial opens a TCP connection to a. ctx bounds only the call.
func (a Address) Dial(ctx context.Context) (net.Conn, error) {
	return networkOf(ctx).DialContext(ctx, "tcp", a.String())
}
