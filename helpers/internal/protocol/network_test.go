package protocol

import (
	"container/heap"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

// This file simulates hosts, their cards and the network, in virtual time. ends_test.go has the
// driver, and simulation_test.go the programs and the guarantees.

const (
	simCards   = 2
	simTick    = 25 * time.Millisecond
	simTimeout = 2 * time.Second
)

type event struct {
	at    time.Duration
	order int
	run   func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].order < e[j].order
}
func (e *events) Push(x any) { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

type world struct {
	dice    *rand.Rand
	now     time.Duration
	steps   int // orders what happens at one time
	events  events
	queued  int
	hosts   []*simHost
	ends    []*end
	writes  []*write // by tag, less one
	faulty  bool     // messages and requests are lost, repeated and held up
	refuses bool     // cards may refuse commands
	counts  map[string]int
	failure error
}

func (w *world) after(d time.Duration, run func()) {
	w.queued++
	heap.Push(&w.events, event{w.now + d, w.queued, run})
}

func (w *world) runFor(d time.Duration) {
	until := w.now + d
	for len(w.events) > 0 && w.events[0].at <= until && w.failure == nil {
		next := heap.Pop(&w.events).(event)
		w.now = next.at
		next.run()
	}
	w.now = until
}

// step returns a number that is greater than any before.
func (w *world) step() int {
	w.steps++
	return w.steps
}

func (w *world) check(ok bool, format string, args ...any) {
	if !ok && w.failure == nil {
		w.failure = fmt.Errorf("at %v: %s", w.now, fmt.Sprintf(format, args...))
	}
}

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(1 + w.dice.Int64N(int64(d)))
}

func (w *world) oneIn(n int) bool { return w.dice.IntN(n) == 0 }

// latency is a trip through the network, which may hold something for long.
func (w *world) latency() time.Duration {
	if w.faulty && w.oneIn(12) {
		return w.upTo(time.Second)
	}
	return w.upTo(2 * time.Millisecond)
}

// simHost is a process, and its cards.
type simHost struct {
	*world
	*Host
	ends []*end

	frozen, crashed, cut bool
	thawed               []func() // what it does when it runs again
	frozenAt, thawedAt   time.Duration

	// inErr is the latest generation that each card refuses, whatever the process has heard.
	inErr     [simCards]wire.Generation
	lastFence [simCards]time.Duration

	openRegion uint64
	revoked    map[uint64]bool // regions whose memory has been registered again
	revoking   int
}

func (w *world) newHost() *simHost {
	h := &simHost{world: w, openRegion: 1, revoked: map[uint64]bool{}}
	h.Host = NewHost(h, simTimeout, make([]wire.QP, simCards))
	w.hosts = append(w.hosts, h)
	w.after(w.upTo(simTick), h.tick)
	return h
}

// do runs f in h's process, as soon as that runs.
func (h *simHost) do(f func()) {
	switch {
	case h.crashed:
	case h.frozen:
		h.thawed = append(h.thawed, f)
	default:
		f()
		for again := true; again; {
			again = false
			for _, e := range h.ends {
				again = e.advance() || again
			}
		}
	}
}

func (h *simHost) later(d time.Duration, f func()) { h.after(d, func() { h.do(f) }) }

func (h *simHost) freeze() {
	if !h.frozen {
		h.frozen = true
		h.frozenAt = h.world.now
	}
}

// thaw runs what has piled up in any order, as it lies in different CQs.
func (h *simHost) thaw() {
	if !h.frozen {
		return
	}
	h.frozen = false
	h.thawedAt = h.world.now
	for _, f := range h.thawed {
		h.later(h.upTo(time.Millisecond), f)
	}
	h.thawed = nil
}

// ranSince reports whether h has run without a pause since t.
func (h *simHost) ranSince(t time.Duration) bool { return !h.frozen && !h.crashed && h.thawedAt <= t }

// tick is as lazy as the engine's, so that a timer which NeedsTick forgets stays stopped.
func (h *simHost) tick() {
	h.do(func() {
		busy := h.NeedsTick()
		for _, e := range h.ends {
			busy = busy || e.needsTick()
		}
		if busy {
			h.Tick(simTick)
		}
		for _, e := range h.ends {
			if e.needsTick() {
				e.Tick(simTick, e.watchedSince != 0, false)
			}
		}
		h.after(simTick, h.tick)
	})
}

var errCommand = errors.New("the card refuses")

func (h *simHost) Fence(card int) {
	now := h.world.now
	h.check(h.lastFence[card] == 0 || now-h.lastFence[card] >= fenceInterval, "two fences %v apart", now-h.lastFence[card])
	h.lastFence[card] = now
	h.counts["fences"]++
	h.later(h.upTo(5*time.Millisecond), func() {
		var err error
		if h.refuses && h.oneIn(4) {
			err = errCommand
		} else {
			h.inErr[card]++
		}
		h.later(h.upTo(5*time.Millisecond), func() { h.Fenced(card, err) })
	})
}

func (h *simHost) MakeTarget(card int) {
	h.later(h.upTo(5*time.Millisecond), func() {
		if h.refuses && h.oneIn(4) {
			h.Made(card, 0, errCommand)
		} else {
			h.Made(card, wire.QP(h.inErr[card]+1), nil)
		}
	})
}

// carry takes something from one host's card to another's. It calls arrive there, if it gets through,
// and then result with whether the sender has learnt that. A result may take long, or never come.
func (w *world) carry(from, to *simHost, arrive func() bool, result func(ok bool)) {
	w.after(w.latency(), func() {
		ok := !from.cut && !to.cut && !to.crashed && (!w.faulty || !w.oneIn(15)) && arrive()
		if w.faulty && w.oneIn(15) { // the acknowledgement is lost
			ok = false
		}
		delay := w.latency()
		if !ok {
			delay += w.upTo(300 * time.Millisecond)
		}
		from.later(delay, func() { result(ok) })
	})
}
