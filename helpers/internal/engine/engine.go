// Package engine moves the requests of a helpers.Transport, and tracks which paths work. It is
// the driver of package protocol, which decides what the two ends of a link tell each other.
//
// One mutex guards all state. Callers, pollers and the timer take it. Each marks the links and
// paths that it has changed, and [Engine.unlock] then posts what those have ready. Nothing blocks
// under the mutex. Device commands, such as creating an AH or destroying a QP, and the program's
// code run outside it.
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
	"github.com/efa-go/verbs/helpers/internal/protocol"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

const (
	// batchSize is the most requests of one post, and the most completions of one poll.
	// It is the number of bits in batch.pending.
	batchSize = 64

	// probeInterval is the time between probes of a path that is down.
	probeInterval = 500 * time.Millisecond
	// stallTime is how long a path may complete nothing before it gets no new work.
	stallTime = 200 * time.Millisecond
)

// instant is the time since an Engine was opened. Zero means "not set".
type instant = time.Duration

// Engine posts and completes the requests of all links on a set of devices.
type Engine struct {
	// The caller sets these before Open, from a helpers.TransportConfig that it has checked.
	ChunkSize, MaxInFlight, QueueDepth int
	Timeout                            time.Duration
	Direct                             bool
	Logger                             *slog.Logger

	stallTime time.Duration
	cardLimit int // of bytes in flight
	opened    time.Time
	cards     []*card
	sendOps   efa.SendOps // that any card has
	// commands counts the goroutines that run a device command or the logger. pollers
	// counts those that wait for completions.
	commands, pollers sync.WaitGroup

	poller  poller
	regions regions
	gpus    gpus

	mu       sync.Mutex
	host     *protocol.Host
	closing  bool                  // takes no new link
	closed   bool                  // starts no new command
	links    map[wire.LinkID]*Link // by the messages that they receive
	changed  []*Link               // the links that unlock must advance
	refills  []*path               // the paths that have new room
	active   []*Link               // the links that the timer checks
	timer    *time.Timer
	lastTick instant       // zero while the timer is stopped
	logs     []slog.Record // not yet written
}

// Open creates three QPs on each device. The caller closes the devices, after the Engine.
func (e *Engine) Open(devices []*efa.Context) error {
	e.stallTime = min(stallTime, e.Timeout/4)
	e.cardLimit = max(cardBytes, e.MaxInFlight)
	e.opened = time.Now()
	e.links = map[wire.LinkID]*Link{}
	e.poller.start(e)
	var targets []wire.QP
	for i, dev := range devices {
		c := &card{engine: e, index: i, dev: dev}
		e.cards = append(e.cards, c)
		target, err := c.open()
		if err != nil {
			return errors.Join(fmt.Errorf("on %s: %w", dev.Name(), err), e.Close())
		}
		targets = append(targets, target)
		e.sendOps |= c.sendOps
	}
	e.host = protocol.NewHost((*fencer)(e), e.Timeout, targets)
	return nil
}

// PDs returns each device's protection domain.
func (e *Engine) PDs() (pds []*efa.PD) {
	for _, c := range e.cards {
		pds = append(pds, c.pd)
	}
	return pds
}

// Close closes the links, and frees what Open made. No MR of its PDs may be open.
func (e *Engine) Close() error {
	e.mu.Lock()
	e.closing = true
	links := slices.Collect(maps.Values(e.links))
	for _, l := range links {
		l.beginClose() // all at once, so that they share one wait for their peers
	}
	e.unlock()
	var err error
	for _, l := range links {
		<-l.released // with no memory registered, a fence that was refused does no harm
		err = errors.Join(err, l.releaseErr)
	}

	e.mu.Lock()
	e.closed = true
	e.mu.Unlock()
	e.commands.Wait()
	e.poller.stop()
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

// advance has each changed link handle its failures and post what it has queued, and refills
// the paths that have new room. Either may add to both lists.
func (e *Engine) advance() {
	for len(e.changed)+len(e.refills) > 0 {
		for i := 0; i < len(e.changed); i++ {
			l := e.changed[i]
			e.changed[i] = nil
			l.isChanged = false
			l.advance()
		}
		e.changed = e.changed[:0]
		for i := 0; i < len(e.refills); i++ {
			p := e.refills[i]
			e.refills[i] = nil
			p.inRefills = false
			p.refill()
		}
		e.refills = e.refills[:0]
	}
}

// unlock advances what has changed, and releases the lock.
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

	e.host.Tick(elapsed)
	for _, c := range e.cards {
		c.excuseWaitingPaths()
	}
	for _, l := range e.active {
		l.tick(now, elapsed)
	}
	e.active = slices.DeleteFunc(e.active, func(l *Link) bool {
		l.isActive = l.needsTimer()
		return !l.isActive
	})
	busy := len(e.active) > 0 || e.host.NeedsTick()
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
	c := e.cards[0]
	can := "only send; use messages, through package efa"
	if c.has(efa.OpRead) {
		can = "send and RDMA read; have the other side Read"
	}
	// This posts nothing. Package efa refuses it, and says whether the device or rdma-core lacks op.
	err := c.receiver.QP.PostSend(efa.SendWR{Op: op})
	if refusal, ok := errors.AsType[*efa.Error](err); ok {
		err = &efa.Error{Op: name, Errno: refusal.Errno, Cause: fmt.Sprintf("%s; here %s can %s", refusal.Cause, c.dev.Name(), can)}
	}
	return err
}
