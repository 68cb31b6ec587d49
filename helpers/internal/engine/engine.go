// Package engine moves the requests of a helpers.Transport, and tracks which paths work.
//
// One mutex guards all state. Whoever changes it posts what has become possible, as it
// unlocks: a caller that starts a transfer, the goroutine that reaps a CQ, or the one
// timer. Nothing blocks under the mutex. Commands, such as creating an AH or destroying a
// QP, and the program's code run outside it.
package engine

import (
	"context"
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
	// batchSize is the most requests of one post, a bit for each in a word, and the most
	// completions of one poll.
	batchSize = 64

	// probeInterval lies between the probes of a watched link, and of a path that is down.
	probeInterval = 500 * time.Millisecond
	// stallTime is the silence after which a path gets no new work.
	stallTime = 200 * time.Millisecond
	// cancelGrace is how long a cancelled transfer's requests may take before their QP is
	// retired, and drainTime how much longer that QP may serve requests that progress.
	cancelGrace = 100 * time.Millisecond
	drainTime   = 550 * time.Millisecond
)

// Config holds the limits of helpers.TransportConfig, checked and with no zero left.
type Config struct {
	ChunkSize, MaxInFlight, QueueDepth int
	Timeout                            time.Duration
	Direct                             bool
	Logger                             *slog.Logger
}

// instant is a reading of an Engine's clock. It is never zero.
type instant = time.Duration

// Engine drives some devices.
type Engine struct {
	cfg       Config
	stallTime time.Duration
	opened    time.Time
	cards     []*card
	// commands counts the goroutines that end by themselves, and pollers those that end
	// when their CQ closes.
	commands, pollers sync.WaitGroup

	flushing   sync.Mutex
	flushLinks []*Link // by card

	mu       sync.Mutex
	closing  bool                     // takes no new link
	closed   bool                     // starts no new command
	links    map[wire.SessionID]*Link // by the peer's session
	changed  []*Link                  // for unlock to advance
	active   []*Link                  // for the timer to look at
	timer    *time.Timer
	lastTick instant // zero while the timer is stopped
	logs     []slog.Record
}

// Open takes two QPs on each of devices, which stay the caller's to close, after e.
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

// CloseAll closes objects side by side, since each device runs its commands by itself.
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

// advance lets each link that changed post what it can, and end what it must.
func (e *Engine) advance() {
	for i := 0; i < len(e.changed); i++ { // the list grows meanwhile
		l := e.changed[i]
		e.changed[i], l.isChanged = nil, false
		l.advance()
	}
	e.changed = e.changed[:0]
}

func (e *Engine) unlock() {
	e.advance()
	e.mu.Unlock()
}

// command runs f outside the lock, unless e is closed.
func (e *Engine) command(f func()) {
	if !e.closed {
		e.commands.Go(f)
	}
}

func (e *Engine) tickInterval() time.Duration { return max(e.stallTime/8, time.Millisecond) }

// startTimer has tick run until nothing is left that time could change.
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
	// If this process stood still, the time is not counted against its peers.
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

// log hands a line to the program's logger, on a goroutine that holds no lock.
func (e *Engine) log(level slog.Level, message string, attrs ...slog.Attr) {
	const backlog = 4096 // lines, beyond which a slow logger loses them
	if e.cfg.Logger == nil || len(e.logs) == backlog {
		return
	}
	record := slog.NewRecord(time.Now(), level, message, 0)
	record.AddAttrs(attrs...)
	if e.logs = append(e.logs, record); len(e.logs) == 1 {
		e.command(func() { e.writeLogs(record) })
	}
}

// writeLogs empties the backlog, of which record is the first line.
func (e *Engine) writeLogs(record slog.Record) {
	ctx, handler := context.Background(), e.cfg.Logger.Handler()
	for more := true; more; {
		if handler.Enabled(ctx, record.Level) {
			_ = handler.Handle(ctx, record) // as slog.Logger does
		}
		e.mu.Lock()
		e.logs = e.logs[1:]
		if more = len(e.logs) > 0; more {
			record = e.logs[0]
		}
		e.mu.Unlock()
	}
}

// CheckOp returns nil if a device can start op, and otherwise says what they can do.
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
	// Package efa knows whether the device or the library is at fault, and says so in place of posting.
	err := c.receiver.qp.PostSend(efa.SendWR{Op: op})
	if refusal, ok := errors.AsType[*efa.Error](err); ok {
		err = &efa.Error{Op: name, Errno: refusal.Errno, Cause: fmt.Sprintf("%s; here %s can %s", refusal.Cause, c.dev.Name(), can)}
	}
	return err
}
