package grouptest

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/efa-go/verbs/internal/launcher"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// Relay stands between a rank and its store, on loopback or in memory, so that a test can make the
// rank look dead or frozen, and see what crosses the network.
type Relay struct {
	listener net.Listener

	mu     sync.Mutex
	conns  []net.Conn
	frozen bool
	seen   bytes.Buffer
}

// NewRelay passes connections on to target until the test ends.
func NewRelay(t testing.TB, target string) *Relay {
	ctx, address := t.Context(), efatest.Must(launcher.ParseAddress(target))(t)
	anyPort := launcher.Address{Host: "127.0.0.1", Port: "0"}
	r := &Relay{listener: efatest.Must(anyPort.Listen(ctx))(t)}
	t.Cleanup(r.Cut)
	go func() {
		for {
			near, err := r.listener.Accept()
			if err != nil {
				return
			}
			far, err := address.Dial(ctx)
			if err != nil {
				_ = near.Close()
				continue
			}
			r.mu.Lock()
			r.conns = append(r.conns, near, far)
			r.mu.Unlock()
			go r.pass(near, far)
			go r.pass(far, near)
		}
	}()
	return r
}

func (r *Relay) pass(from, to net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		r.mu.Lock()
		frozen := r.frozen
		r.seen.Write(buffer[:n])
		r.mu.Unlock()
		if frozen {
			return
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			_ = to.Close()
			return
		}
	}
}

// Addr is where the rank connects.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

// Seen returns the bytes that have crossed, in both directions.
func (r *Relay) Seen() []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.seen.Bytes())
}

// Freeze passes nothing more, and leaves the connections open.
func (r *Relay) Freeze() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.frozen = true
}

// Cut closes the connections, and takes no more.
func (r *Relay) Cut() {
	_ = r.listener.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		_ = conn.Close()
	}
}
