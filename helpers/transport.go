package helpers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/engine"
	"github.com/efa-go/verbs/helpers/internal/wire"
	"github.com/efa-go/verbs/internal/devnames"
)

// TransportConfig describes a Transport. The zero value uses every EFA device.
type TransportConfig struct {
	// Devices are the names of up to 64 devices. Two hosts pair theirs in this order.
	Devices []string
	// ChunkSize is the most bytes of one request, 1 MiB by default.
	ChunkSize int
	// MaxInFlight is the most bytes that a Link keeps posted on one path, at least
	// ChunkSize. The default is 16 MiB, or two chunks if that is more.
	MaxInFlight int
	// QueueDepth is the most requests that a Link keeps posted on one path, 128 by default.
	QueueDepth int
	// Timeout is how long a path may complete nothing before it is down and its chunks go
	// to the others, and how long a peer's process may leave its heartbeats unanswered. It
	// is 30 seconds by default, and adds up across calls.
	Timeout time.Duration
	// Direct posts and polls without libefa. See [efa.CQExConfig].
	Direct bool
	// Logger, if set, gets a line when a path goes down or comes back, when a device is
	// fenced, and when a peer is gone.
	Logger *slog.Logger
}

const (
	opOpenTransport = "open transport"

	defaultChunkSize   = 1 << 20
	defaultMaxInFlight = 16 << 20
	defaultQueueDepth  = 128
	defaultTimeout     = 30 * time.Second
)

// Transport moves memory of any size between hosts, over several devices at once. It
// owns the devices' PDs, QPs and CQs, and its Links.
//
// Call Register or Alloc to get a [Region], and Connect, Join or Offer to get a [Link] to each
// peer. Then lend a peer memory with [Link.Lease]. docs/transfers.md has the guarantees.
type Transport struct {
	_     [0]sync.Mutex // so that go vet flags a copy
	state *transport
}

type transport struct {
	id        wire.TransportID
	devices   []*efa.Context
	engine    *engine.Engine
	maxMRSize int // the least of the devices' limits

	closing sync.Mutex // makes a second Close wait for the first
	// lifetime ends with Close, and ends the calls of Connect and Join that are blocked.
	lifetime    context.Context
	endLifetime context.CancelFunc

	mu      sync.Mutex
	closed  bool
	regions int

	broadcasts broadcastState
}

// OpenTransport opens the devices, and takes three QPs on each. After faults it may take
// up to 16 more.
func OpenTransport(cfg TransportConfig) (*Transport, error) {
	names, err := transportDevices(cfg.Devices)
	if err != nil {
		return nil, err
	}
	t := &transport{id: wire.TransportID(rand.Uint64())}
	if err := t.open(names, cfg); err != nil {
		return nil, errors.Join(err, engine.CloseAll(t.devices))
	}
	t.lifetime, t.endLifetime = context.WithCancel(context.Background())
	return &Transport{state: t}, nil
}

func transportDevices(names []string) ([]string, error) {
	if len(names) > wire.MaxDevices {
		return nil, invalid(opOpenTransport, "Devices has %d names, and the limit is %d", len(names), wire.MaxDevices)
	}
	if len(names) > 0 {
		return names, nil
	}
	names, err := devnames.All()
	return names[:min(len(names), wire.MaxDevices)], err
}

func (t *transport) open(names []string, cfg TransportConfig) error {
	maxChunk, maxDepth := math.MaxInt32, math.MaxInt
	t.maxMRSize = math.MaxInt
	for _, name := range names {
		dev, err := efa.Open(name)
		if err != nil {
			return err
		}
		repeated := slices.ContainsFunc(t.devices, func(other *efa.Context) bool { return other.Name() == dev.Name() })
		t.devices = append(t.devices, dev)
		if repeated {
			return invalid(opOpenTransport, "Devices has %s twice; name each device once", dev.Name())
		}
		attr, attrErr := dev.QueryDevice()
		efaAttr, err := dev.QueryEFADevice()
		if err = cmp.Or(attrErr, err); err != nil {
			return fmt.Errorf("%s on %s: %w", opOpenTransport, dev.Name(), err)
		}
		t.maxMRSize = int(min(uint64(t.maxMRSize), attr.MaxMRSize))
		maxChunk = min(maxChunk, cmp.Or(efaAttr.MaxRDMASize, maxChunk))
		maxDepth = min(maxDepth, efaAttr.MaxSQWR)
	}
	var err error
	if t.engine, err = cfg.newEngine(maxChunk, maxDepth); err != nil {
		return err
	}
	if err := t.engine.Open(t.devices); err != nil {
		return fmt.Errorf("%s %w", opOpenTransport, err)
	}
	return nil
}

// newEngine fills in the defaults, and checks the values against the devices' limits.
func (cfg TransportConfig) newEngine(maxChunk, maxDepth int) (*engine.Engine, error) {
	const op = opOpenTransport
	e := &engine.Engine{Direct: cfg.Direct, Logger: cfg.Logger}
	e.ChunkSize = cmp.Or(cfg.ChunkSize, min(defaultChunkSize, maxChunk, cmp.Or(cfg.MaxInFlight, maxChunk)))
	e.QueueDepth = cmp.Or(cfg.QueueDepth, min(defaultQueueDepth, maxDepth))
	e.Timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	e.MaxInFlight = cmp.Or(cfg.MaxInFlight, max(defaultMaxInFlight, 2*e.ChunkSize))
	switch {
	case cfg.MaxInFlight < 0 || cfg.Timeout < 0:
		return nil, invalid(op, "MaxInFlight is %d and Timeout %v; neither may be negative, and 0 is the default", cfg.MaxInFlight, cfg.Timeout)
	case e.QueueDepth < 0 || e.QueueDepth > maxDepth:
		return nil, invalid(op, "QueueDepth is %d; use 1 to %d, the devices' limit", e.QueueDepth, maxDepth)
	case e.ChunkSize < 0 || e.ChunkSize > maxChunk:
		return nil, invalid(op, "ChunkSize is %d; use 1 to %d, the devices' limit", e.ChunkSize, maxChunk)
	case e.MaxInFlight < e.ChunkSize:
		return nil, invalid(op, "MaxInFlight is %d, less than one chunk of %d; raise it, or lower ChunkSize", e.MaxInFlight, e.ChunkSize)
	}
	return e, nil
}

// use returns the state of t if that is open, and adds regions to its count of open Regions.
func (t *Transport) use(op string, regions int) (*transport, error) {
	if t == nil || t.state == nil {
		return nil, closed(op, "Transport")
	}
	s := t.state
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, closed(op, "Transport")
	}
	s.regions += regions
	return s, nil
}

// Close closes the Links and then the devices. Calls that use the Links, and calls of
// Connect and Join, end with [efa.ErrClosed]. While a Region is open it refuses, with
// EBUSY, and t stays usable.
func (t *Transport) Close() error {
	if t == nil || t.state == nil {
		return nil
	}
	s := t.state
	s.closing.Lock()
	defer s.closing.Unlock()
	s.mu.Lock()
	regions := s.regions
	s.closed = regions == 0
	s.mu.Unlock()
	if regions > 0 {
		return &efa.Error{Op: "close transport", Errno: syscall.EBUSY, Cause: fmt.Sprintf("it has %d open Regions; close them first", regions)}
	}
	s.endLifetime()
	return errors.Join(s.engine.Close(), engine.CloseAll(s.devices))
}
