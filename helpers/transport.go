package helpers

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/efa-go/verbs/efa"
)

// TransportConfig describes a Transport. The zero value uses every EFA device.
type TransportConfig struct {
	// Devices are the names of up to 64 devices. Two hosts pair theirs in this order.
	Devices []string
	// ChunkSize is the most bytes of one request, 1 MiB by default.
	ChunkSize int
	// MaxInFlight is the most bytes that a transfer keeps posted on one path, at least
	// ChunkSize. The default is 16 MiB, or two chunks if that is more.
	MaxInFlight int
	// QueueDepth is the send queue depth to ask for, 128 by default. A transfer keeps no
	// more requests posted on one path than the device grants.
	QueueDepth int
	// Timeout is how long a path may complete nothing before its chunks go to the
	// others, 30 seconds by default. A path that has timed out, by this clock or the
	// device's, is then used for as long again only if the others fail.
	Timeout time.Duration
}

const (
	opOpenTransport = "open transport"

	maxDevices         = 64
	defaultChunkSize   = 1 << 20
	defaultMaxInFlight = 16 << 20
	defaultTimeout     = 30 * time.Second
)

// Transport moves memory of any size between hosts, over several devices at once. It
// owns the devices' PDs, QPs and CQs, and its Links.
//
// Register memory to get a [Region], meet peers with Connect or Join to get a [Link] to
// each, and hand them [Region.Remote]. docs/transfers.md has the guarantees.
type Transport struct {
	id    transportID
	cfg   TransportConfig
	ports []*port

	closing sync.Mutex // makes a second Close wait for the first

	mu      sync.Mutex
	links   map[sessionID]*Link // by the peer's session; nil once closed
	regions int
}

type (
	// transportID ties a RemoteRegion to the Transport whose keys it holds.
	transportID uint64
	// sessionID names one call of Connect or Join, and so the sender of a notice.
	sessionID uint64
)

// OpenTransport opens the devices, and takes two QPs on each. Transfers that run at
// once take up to seven more.
func OpenTransport(cfg TransportConfig) (*Transport, error) {
	names, err := transportDevices(cfg.Devices)
	if err != nil {
		return nil, err
	}
	t := &Transport{id: transportID(rand.Uint64()), cfg: cfg, links: map[sessionID]*Link{}}
	if err := t.open(names); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func transportDevices(names []string) ([]string, error) {
	if len(names) > maxDevices {
		return nil, invalid(opOpenTransport, "Devices has %d names, and the limit is %d", len(names), maxDevices)
	}
	if len(names) > 0 {
		return names, nil
	}
	devices, err := efa.Devices()
	if len(devices) == 0 {
		return []string{""}, err // opening the first device says why there is none
	}
	for _, device := range devices[:min(len(devices), maxDevices)] {
		names = append(names, device.Name)
	}
	return names, nil
}

func (t *Transport) open(names []string) error {
	for _, name := range names {
		dev, err := efa.Open(name)
		if err != nil {
			return err
		}
		repeated := slices.ContainsFunc(t.ports, func(p *port) bool { return p.dev.Name() == dev.Name() })
		p := newPort(dev, t.cfg.QueueDepth)
		t.ports = append(t.ports, p)
		if repeated {
			return invalid(opOpenTransport, "Devices has %s twice; name each device once", dev.Name())
		}
		if err := p.open(t.deliver); err != nil {
			return fmt.Errorf("efa: %s on %s: %w", opOpenTransport, dev.Name(), unprefixed{err})
		}
	}
	return t.settleConfig()
}

// settleConfig fills in the defaults, and refuses what a device would.
func (t *Transport) settleConfig() error {
	cfg, limit := &t.cfg, 1<<31-1
	for _, p := range t.ports {
		limit = min(limit, cmp.Or(p.maxRDMASize, limit))
	}
	if cfg.MaxInFlight < 0 || cfg.Timeout < 0 {
		return invalid(opOpenTransport, "MaxInFlight is %d and Timeout %v; neither may be negative, and 0 is the default", cfg.MaxInFlight, cfg.Timeout)
	}
	cfg.ChunkSize = cmp.Or(cfg.ChunkSize, min(defaultChunkSize, limit, cmp.Or(cfg.MaxInFlight, limit)))
	if cfg.ChunkSize < 0 || cfg.ChunkSize > limit {
		return invalid(opOpenTransport, "ChunkSize is %d; use 1 to %d, the devices' limit", cfg.ChunkSize, limit)
	}
	cfg.MaxInFlight = cmp.Or(cfg.MaxInFlight, max(defaultMaxInFlight, 2*cfg.ChunkSize))
	if cfg.MaxInFlight < cfg.ChunkSize {
		return invalid(opOpenTransport, "MaxInFlight is %d, less than one chunk of %d; raise it, or lower ChunkSize", cfg.MaxInFlight, cfg.ChunkSize)
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	return nil
}

// whileOpen runs f under the lock, unless t is closed.
func (t *Transport) whileOpen(op string, f func() error) error {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
	}
	if t == nil || t.links == nil {
		return closed(op, "Transport")
	}
	return f()
}

// Close closes the Links, which ends the calls that use them with [efa.ErrClosed], and
// then the devices. While a Region is open it refuses, with EBUSY, and t stays usable.
func (t *Transport) Close() error {
	if t == nil {
		return nil
	}
	t.closing.Lock()
	defer t.closing.Unlock()
	t.mu.Lock()
	if regions := t.regions; regions > 0 {
		t.mu.Unlock()
		return &efa.Error{Op: "close transport", Errno: syscall.EBUSY, Cause: fmt.Sprintf("it has %d open Regions; close them first", regions)}
	}
	links := slices.Collect(maps.Values(t.links))
	t.links = nil
	t.mu.Unlock()
	return errors.Join(closeAll(links), closeAll(t.ports))
}
