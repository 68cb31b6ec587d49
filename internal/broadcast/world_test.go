package broadcast

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The times of a cluster of p5 hosts. Those of the store and of a new link are guesses.
const (
	p5Rate      = 400e9 // bytes a second, over 32 cards
	readLatency = 34 * time.Microsecond
	sendLatency = 23 * time.Microsecond

	storeLatency = 100 * time.Microsecond // one way
	storeCost    = 20 * time.Microsecond  // of the root's CPU, for each message
	linkSetup    = 2 * time.Millisecond   // at each end
	heartbeat    = 5 * time.Second
	linkTimeout  = time.Minute
	unanswered   = time.Second // to cancel a read or close a lease
)

// world runs the state machines in virtual time, on a model of hosts, links and a store.
// A slot holds the number of its piece, so that the world can tell a wrong read.
type world struct {
	t      testing.TB
	random *rand.Rand
	jitter time.Duration // the most that is added to a message of the store
	now    time.Duration
	events []event
	posted int

	size  int64
	piece int
	root  *Root
	hosts []*host

	storeBusy time.Duration
	// messages counts what passes through the store, and edges the links that were asked for.
	messages, edges int
	failed          map[int]error
}

type event struct {
	at  time.Duration
	seq int
	run func()
}

func (e *event) before(other *event) bool {
	return e.at < other.at || e.at == other.at && e.seq < other.seq
}

// at adds to the heap of events. container/heap would take most of a large run's time.
func (w *world) at(at time.Duration, run func()) {
	w.posted++
	e := event{at, w.posted, run}
	w.events = append(w.events, e)
	w.raise(len(w.events)-1, e)
}

func (w *world) raise(hole int, e event) {
	for hole > 0 && e.before(&w.events[(hole-1)/2]) {
		w.events[hole] = w.events[(hole-1)/2]
		hole = (hole - 1) / 2
	}
	w.events[hole] = e
}

func (w *world) next() event {
	first, last := w.events[0], len(w.events)-1
	hole := 0
	for child := 1; child < last; child = 2*hole + 1 {
		if w.events[child+1].before(&w.events[child]) {
			child++
		}
		w.events[hole] = w.events[child]
		hole = child
	}
	if hole != last {
		w.raise(hole, w.events[last])
	}
	w.events = w.events[:last]
	return first
}

// newWorld has rank 0 as its root. Each rank has that much memory.
func newWorld(t testing.TB, receivers int, size, memory int64, rate float64) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(1, 1)), size: size, piece: PieceSize(size, memory, receivers)}
	pieces := int((size + int64(w.piece) - 1) / int64(w.piece))
	for rank := range receivers + 1 {
		h := &host{w: w, rank: rank, rate: rate, shape: Shape{Pieces: pieces, Slots: pieces}, ended: -1}
		if memory < size {
			h.shape.Slots = int(memory) / w.piece
		}
		w.hosts = append(w.hosts, h)
	}
	return w
}

// limit is the time of one copy.
func (w *world) limit() time.Duration {
	return time.Duration(float64(w.size) / w.hosts[0].rate * float64(time.Second))
}

// part returns a multiple of the limit.
func (w *world) part(ratio float64) time.Duration { return time.Duration(ratio * float64(w.limit())) }

// run returns when every host that came has ended.
func (w *world) run(wait time.Duration) {
	for _, h := range w.hosts {
		if h.shape.isRing() {
			h.slots = make([]int, h.shape.Slots)
		}
		if h.rank == 0 {
			w.root = NewRoot(h.shape, 0, len(w.hosts), wait, h)
			h.relay = w.root.Relay
		} else {
			h.relay = NewRelay(h.shape, h)
		}
		if !h.absent {
			w.at(h.comes, h.tick)
		}
	}
	for len(w.events) > 0 {
		e := w.next()
		w.now = e.at
		e.run()
		if w.now > time.Hour {
			require.FailNow(w.t, "the broadcast never ends")
		}
	}
}

// slowest returns the latest end of a receiver as a ratio to the limit, leaving out some
// ranks. The rest must have their copies.
func (w *world) slowest(but ...int) float64 {
	var last time.Duration
	left := map[int]bool{}
	for _, rank := range but {
		left[rank] = true
	}
	for _, h := range w.hosts[1:] {
		if !left[h.rank] {
			require.True(w.t, h.done, "rank %d: %v", h.rank, w.failed[h.rank])
			require.NotContains(w.t, w.failed, h.rank)
			last = max(last, h.ended)
		}
	}
	return float64(last) / float64(w.limit())
}

// host is a rank's process and cards.
type host struct {
	w     *world
	rank  int
	shape Shape
	relay *Relay
	slots []int

	rate               float64
	drainTime          time.Duration // for each piece
	comes              time.Duration
	absent             bool
	dead, frozen       bool
	cut, silent        bool
	sendBusy, recvBusy time.Duration
	drainBusy          time.Duration
	lastPut, lastOrder time.Duration

	up, down *link
	drains   int
	done     bool
	ended    time.Duration // or -1
}

// link is an edge's link and lease.
type link struct {
	id                EdgeID
	parent, child     *host
	revoked, detached bool
	// pending ends the reads that wait for a silent host.
	pending      []func()
	have, credit channel
}

// channel sends the latest of some notices, one at a time.
type channel struct {
	busy   bool
	latest func()
}

func (h *host) running() bool { return !h.dead && !h.frozen && h.ended < 0 }

// do gives the state machine an input, if the process runs.
func (h *host) do(input func()) {
	if !h.running() {
		return
	}
	input()
	w := h.w
	if h.rank != 0 {
		h.relay.Step(w.now)
		return
	}
	w.root.Step(w.now)
	if w.root.Finished() {
		w.failed = w.root.Failed()
		h.end()
		w.endReceivers(storeLatency)
	}
}

func (h *host) after(d time.Duration, input func()) { h.w.at(h.w.now+d, func() { h.do(input) }) }

func (h *host) tick() {
	if h.rank != 0 && !h.w.hosts[0].running() && h.w.now == h.comes {
		h.end()
	}
	if h.running() {
		h.do(func() {})
		h.w.at(h.w.now+Tick, h.tick)
	}
}

func (h *host) end() {
	if h.running() {
		h.ended = h.w.now
	}
}

func (w *world) endReceivers(after time.Duration) {
	w.at(w.now+after, func() {
		for _, h := range w.hosts[1:] {
			if h.comes <= w.now {
				h.end()
			}
		}
	})
}

// stop kills or freezes the process. The store notices after that long.
func (h *host) stop(at, noticed time.Duration, state *bool) {
	h.w.at(at, func() {
		if !h.running() {
			return
		}
		*state = true
		if h.rank == 0 {
			h.w.endReceivers(noticed)
			return
		}
		h.w.hosts[0].after(noticed, func() { h.w.root.Lost(h.rank, errors.New("it left")) })
	})
}

func (h *host) killAt(at time.Duration)   { h.stop(at, time.Millisecond, &h.dead) }
func (h *host) freezeAt(at time.Duration) { h.stop(at, heartbeat, &h.frozen) }

// put sends a message through the store, whose host handles one at a time. The messages that
// share a *last keep their order.
func (w *world) put(to *host, last *time.Duration, input func()) {
	w.messages++
	w.storeBusy = max(w.storeBusy, w.now+storeLatency) + storeCost
	*last = max(*last, w.storeBusy+storeLatency+time.Duration(w.random.Int64N(int64(w.jitter)+1)))
	w.at(*last, func() { to.do(input) })
}

// reserve returns when bytes will have crossed, behind all that the two ends have queued.
func (w *world) reserve(from, to *host, bytes int) time.Duration {
	from.sendBusy = max(from.sendBusy, w.now) + time.Duration(float64(bytes)/from.rate*1e9)
	to.recvBusy = max(to.recvBusy, w.now) + time.Duration(float64(bytes)/to.rate*1e9)
	return max(from.sendBusy, to.recvBusy)
}

func (l *link) refused() bool { return l.parent.cut || l.child.cut || l.parent.dead || l.child.dead }
func (l *link) silent() bool  { return l.parent.silent || l.child.silent }

func (l *link) notify(c *channel, from, to *host, input func()) {
	w := from.w
	if c.busy {
		c.latest = input
		return
	}
	c.busy = true
	broke := func() { from.relay.Broke(l.id, "no answer") }
	switch {
	case l.refused():
		from.after(sendLatency, broke)
	case l.silent():
		from.after(linkTimeout, broke)
	default:
		w.at(w.reserve(from, to, 0)+sendLatency, func() {
			to.do(input)
			next := c.latest
			*c = channel{}
			if next != nil {
				l.notify(c, from, to, next)
			}
		})
	}
}

func (h *host) Attach(parent Edge, from int) {
	p := h.w.hosts[parent.Peer]
	h.w.edges++
	h.up = &link{id: parent.ID, parent: p, child: h}
	h.w.put(p, new(time.Duration), func() { p.relay.Offered(parent.ID, from) })
}

func (h *host) Serve(child Edge) {
	w, c := h.w, h.w.hosts[child.Peer]
	l := c.up
	if l.id != child.ID {
		l = &link{id: child.ID, parent: h, child: c}
	}
	h.down = l
	h.after(2*linkSetup, func() {
		w.put(c, new(time.Duration), func() { c.relay.Attached(child.ID, h.shape.Lead()) })
	})
}

func (h *host) Read(piece int) {
	w := h.w
	if h.rank == 0 {
		h.store(piece, piece)
		h.relay.ReadEnded(piece, true)
		return
	}
	l := h.up
	ended := false
	fail := func() {
		if !ended {
			ended = true
			h.store(piece, -1)
			h.relay.ReadEnded(piece, false)
			h.relay.Broke(l.id, "the read failed")
		}
	}
	w.at(w.reserve(l.parent, h, w.piece)+readLatency, func() {
		switch {
		case l.revoked || l.detached || l.refused() || l.parent.ended >= 0:
			h.do(fail)
		case l.silent():
			l.pending = append(l.pending, fail)
			h.after(linkTimeout, fail)
		default:
			h.store(piece, l.parent.load(piece))
			h.do(func() { h.relay.ReadEnded(piece, true) })
		}
	})
}

func (h *host) store(piece, content int) {
	if h.slots != nil {
		h.slots[piece%len(h.slots)] = content
	}
}

func (h *host) load(piece int) int {
	switch {
	case h.slots != nil:
		return h.slots[piece%len(h.slots)]
	case piece < h.relay.Got():
		return piece
	}
	return -1
}

func (h *host) Detach() {
	h.up.detached = true
	for _, fail := range h.up.pending {
		h.after(unanswered, fail)
	}
}

func (h *host) Grant(credit Credit) {
	l := h.up
	l.notify(&l.credit, h, l.parent, func() { l.parent.relay.Granted(l.id, credit) })
}

func (h *host) Announce(have int) {
	l := h.down
	l.notify(&l.have, h, l.child, func() { l.child.relay.Announced(l.id, have) })
}

func (h *host) Release() {
	l, took := h.down, sendLatency
	if !l.child.running() || l.refused() || l.silent() {
		took = unanswered
	}
	h.after(took, func() {
		l.revoked = true
		h.relay.Released(l.id)
	})
}

func (h *host) Drain(piece int) {
	if h.drainTime == 0 {
		h.drain(piece)
		return
	}
	h.drainBusy = max(h.drainBusy, h.w.now) + h.drainTime
	h.after(h.drainBusy-h.w.now, func() { h.drain(piece) })
}

func (h *host) drain(piece int) {
	if piece != h.drains || h.load(piece) != piece {
		require.FailNow(h.w.t, "a wrong piece", "rank %d needs piece %d, and drains %d, whose slot holds %d", h.rank, h.drains, piece, h.load(piece))
	}
	h.drains++
	h.relay.Drained(piece)
}

func (h *host) Commit() {
	require.Equal(h.w.t, h.shape.Pieces, h.drains)
	h.done = true
	h.relay.Committed()
}

func (h *host) Report(s Status) {
	h.w.put(h.w.hosts[0], &h.lastPut, func() { h.w.root.Heard(h.rank, s) })
}

func (h *host) Order(rank int, o Order) {
	to := h.w.hosts[rank]
	h.w.put(to, &to.lastOrder, func() {
		to.relay.Ordered(o)
		if o.Dismissed {
			to.end()
		}
	})
}
