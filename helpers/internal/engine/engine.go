// Package engine moves the requests of a helpers.Transport, and tracks which paths work.
//
// One mutex guards all state. Three kinds of goroutine take it: a caller, the poller of a
// CQ, and the timer. Each marks the links that it has changed, and [Engine.unlock] then
// posts the requests that those links have ready. Nothing blocks under the mutex. Device
// commands, such as creating an AH or destroying a QP, and the program's code run outside it.
//
// A card is a local device, and a path joins a card to one of the peer's devices. To take a
// request back is to destroy its QP, which is the only way to stop a posted request.
package engine

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

const (
	// batchSize is the most requests of one post, and the most completions of one poll.
	// It is the number of bits in batch.pending.
	batchSize = 64

	// spinTime is how long a caller polls for its own request, which covers a round trip.
	spinTime = 50 * time.Microsecond
	// probeInterval is the time between probes of a watched link, or of a path that is down.
	probeInterval = 500 * time.Millisecond
	// stallTime is how long a path may complete nothing before it gets no new work.
	stallTime = 200 * time.Millisecond
	// cancelGrace is how long a cancelled transfer's requests may take before their QP is
	// retired. drainTime is how much longer that QP is kept while its requests complete.
	cancelGrace = 100 * time.Millisecond
	drainTime   = 550 * time.Millisecond
)

// Config is a helpers.TransportConfig that has been checked, with its defaults filled in.
type Config struct {
	ChunkSize, MaxInFlight, QueueDepth int
	Timeout                            time.Duration
	Direct                             bool
	Logger                             *slog.Logger
}

// instant is the time since an Engine was opened. Zero means "not set".
type instant = time.Duration

// Engine posts and completes the requests of all links on a set of devices.
type Engine struct {
	cfg       Config
	stallTime time.Duration
	opened    time.Time
	cards     []*card
	// commands counts the goroutines that run a device command or the logger. pollers
	// counts those that read a CQ, which end when it closes.
	commands, pollers sync.WaitGroup

	flushing   sync.Mutex // guards flushLinks
	flushLinks []*Link    // by card

	mu       sync.Mutex
	closing  bool                     // takes no new link
	closed   bool                     // starts no new command
	links    map[wire.SessionID]*Link // by the peer's session
	changed  []*Link                  // the links that unlock must advance
	active   []*Link                  // the links that the timer checks
	timer    *time.Timer
	lastTick instant       // zero while the timer is stopped
	logs     []slog.Record // not yet written
}

// Open creates two QPs on each device. The caller closes the devices, after the Engine.
func Open(devices []*efa.Context, cfg Config) (*Engine, error) {
	e := &Engine{cfg: cfg, stallTime: min(stallTime, cfg.Timeout/4), opened: time.Now(), links: map[wire.SessionID]*Link{}}
	for i, dev := range devices {
		c := &card{engine: e, index: i, dev: dev}
		e.cards = append(e.cards, c)
		if err := c.open(); err != nil {
			return nil, errors.Join(fmt.Errorf("on %s: %w", dev.Name(), err), e.Close())
		}
	}
	return e, nil
}

// PDs returns each device's protection domain.
func (e *Engine) PDs() (pds []*efa.PD) {
	for _, c := range e.cards {
		pds = append(pds, c.pd)
	}
	return pds
}

// Endpoints returns what peers address on each device.
func (e *Engine) Endpoints() (endpoints []wire.Endpoint) {
	for _, c := range e.cards {
		endpoints = append(endpoints, c.receiver.endpoint)
	}
	return endpoints
}

// Close closes the links, and frees what Open made. No MR of its PDs may be open.
func (e *Engine) Close() error {
	e.mu.Lock()
	e.closing = true
	links := slices.Collect(maps.Values(e.links))
	for _, l := range links {
		l.shutDown() // all at once, so that they share one wait for their requests
	}
	e.unlock()
	var err error
	for _, l := range links {
		err = errors.Join(err, l.Close())
	}

	e.mu.Lock()
	e.closed = true
	e.mu.Unlock()
	e.commands.Wait()
	if cardErr := CloseAll(e.cards); cardErr != nil {
		return errors.Join(err, cardErr)
	}
	e.pollers.Wait()
	return err
}

// CloseAll closes objects concurrently, since commands on different devices can overlap.
func CloseAll[T io.Closer](objects []T) error {
	errs := make([]error, len(objects))
	var all sync.WaitGroup
	for i, object := range objects {
		all.Go(func() { errs[i] = object.Close() })
	}
	all.Wait()
	return errors.Join(errs...)
}

func (e *Engine) now() instant { return time.Since(e.opened) + 1 }

// advance has each changed link handle its failures and post its queued requests.
func (e *Engine) advance() {
	for i := 0; i < len(e.changed); i++ { // the list grows meanwhile
		l := e.changed[i]
		e.changed[i], l.isChanged = nil, false
		l.advance()
	}
	e.changed = e.changed[:0]
}

// unlock advances the changed links, and releases the lock.
func (e *Engine) unlock() {
	e.advance()
	e.mu.Unlock()
}

// command runs f on a new goroutine, unless e is closed. The caller holds the lock.
func (e *Engine) command(f func()) {
	if !e.closed {
		e.commands.Go(f)
	}
}

func (e *Engine) tickInterval() time.Duration { return max(e.stallTime/8, time.Millisecond) }

// startTimer schedules tick, which repeats for as long as a link or a card needs it.
func (e *Engine) startTimer() {
	if e.lastTick != 0 {
		return
	}
	e.lastTick = e.now()
	if e.timer == nil {
		e.timer = time.AfterFunc(e.tickInterval(), e.tick)
	} else {
		e.timer.Reset(e.tickInterval())
	}
}

func (e *Engine) tick() {
	e.mu.Lock()
	defer e.unlock()
	if e.closed {
		return
	}
	// elapsed is capped, so that a pause of this process does not count as a peer's silence.
	now := e.now()
	elapsed := min(now-e.lastTick, 4*e.tickInterval())
	e.lastTick = 0

	for _, c := range e.cards {
		c.stalledPaths = 0
	}
	for _, l := range e.active {
		l.tick(now, elapsed)
	}
	e.active = slices.DeleteFunc(e.active, func(l *Link) bool {
		l.isActive = l.needsTimer()
		return !l.isActive
	})
	busy := len(e.active) > 0
	for _, c := range e.cards {
		busy = c.tick(now) || busy
	}
	if busy {
		e.startTimer()
	}
}

// CheckOp returns nil if some device supports op. Otherwise the error says what is supported.
func (e *Engine) CheckOp(name string, op efa.Op) error {
	for _, c := range e.cards {
		if c.has(op) {
			return nil
		}
	}
	c, can := e.cards[0], "only send; use messages, through package efa"
	if c.has(efa.OpRead) {
		can = "send and RDMA read; have the other side Read"
	}
	// This posts nothing. Package efa refuses it, and says whether the device or rdma-core lacks op.
	err := c.receiver.qp.PostSend(efa.SendWR{Op: op})
	if refusal, ok := errors.AsType[*efa.Error](err); ok {
		err = &efa.Error{Op: name, Errno: refusal.Errno, Cause: fmt.Sprintf("%s; here %s can %s", refusal.Cause, c.dev.Name(), can)}
	}
	return err
}
