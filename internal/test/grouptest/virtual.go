package grouptest

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/efa-go/verbs/internal/launcher"
)

// InVirtualTime runs test as synctest.Test does. Groups that it opens with t.Context, and its
// Relays, meet in memory. It cannot use a card, since the emulator is another process.
func InVirtualTime(t *testing.T, test func(t testing.TB)) {
	synctest.Test(t, func(t *testing.T) {
		network := &memoryNetwork{listeners: map[string]*memoryListener{}}
		test(virtualT{T: t, ctx: launcher.WithNetwork(t.Context(), network)})
	})
}

type virtualT struct {
	*testing.T
	ctx context.Context
}

func (t virtualT) Context() context.Context { return t.ctx }

// memoryNetwork gives each listener a new port of loopback, whatever address it asks for.
type memoryNetwork struct {
	mu        sync.Mutex
	listeners map[string]*memoryListener
}

func (n *memoryNetwork) Listen(context.Context, string, string) (net.Listener, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	address := netip.AddrPortFrom(netip.IPv6Loopback(), uint16(len(n.listeners)+1))
	l := &memoryListener{addr: net.TCPAddrFromAddrPort(address), dialed: make(chan net.Conn)}
	l.closed, l.close = context.WithCancel(context.Background())
	n.listeners[address.String()] = l
	return l, nil
}

func (n *memoryNetwork) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	n.mu.Lock()
	l := n.listeners[address]
	n.mu.Unlock()
	if l == nil {
		return nil, syscall.ECONNREFUSED
	}
	near, far := net.Pipe()
	select {
	case l.dialed <- far:
		return near, nil
	case <-l.closed.Done():
		return nil, syscall.ECONNREFUSED
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

type memoryListener struct {
	addr   net.Addr
	dialed chan net.Conn
	closed context.Context
	close  context.CancelFunc
}

func (l *memoryListener) Addr() net.Addr { return l.addr }

func (l *memoryListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.dialed:
		return conn, nil
	case <-l.closed.Done():
		return nil, net.ErrClosed
	}
}

func (l *memoryListener) Close() error {
	l.close()
	return nil
}
