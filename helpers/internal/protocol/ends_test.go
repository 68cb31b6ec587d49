package protocol

import (
	"errors"
	"slices"
	"time"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

// simTags stands in for maxTags, so that mailboxes fill.
const simTags = 5

// end drives a Link as the engine does, and keeps what the guarantees are checked against.
type end struct {
	*Link
	*world
	at, to   *simHost
	peer     *end
	changed  bool
	atCard   []uint32 // the numbers of its messages that have reached the peer's card
	writes   []*write // that are not done
	swallows bool     // the peer's card acknowledges the first notice, and never passes it on
	tags     int      // unclaimed

	leases       []*lease
	watchedSince time.Duration
	closingAt    time.Duration // when Close was called
	closeDone    bool
	safe         bool // Close has returned nil
	lostAt       int  // the step of the latest report that the peer is gone
	heardClose   bool
	reason       error // of the latest call of Gone
	latestStart  int   // of the peer's calls that have landed or been announced here
}

type lease struct {
	number          uint64
	closing, closed bool
}

// write is a call: some chunks, and then a tag if it has one.
type write struct {
	Call
	from             *end
	lease            *lease
	tag              uint64
	queued, inFlight int
	failures         int
	notifying        bool
	err              error
	started, done    int    // steps
	seq              uint32 // of its notice
	sent             bool
	arrivals         int
}

func (w *world) connect(a, b *simHost) {
	x, y := &end{world: w, at: a, to: b}, &end{world: w, at: b, to: a}
	x.peer = y
	y.peer = x
	offer, answer := a.Offer(), b.Offer()
	if w.oneIn(2) { // as Accept's is
		answer = Offer{Cards: make([]wire.Card, simCards)}
	}
	y.Link = b.NewLink(y, answer, offer.Cards)
	b.ends = append(b.ends, y)
	y.credit = simTags
	w.ends = append(w.ends, y)
	a.later(w.upTo(200*time.Millisecond), func() { // Finish
		x.Link = a.NewLink(x, offer, answer.Cards)
		a.ends = append(a.ends, x)
		x.credit = simTags
		w.ends = append(w.ends, x)
		x.Open(true)
		x.Establish()
	})
}

func (e *end) needsTick() bool { return e.NeedsTick() || e.watchedSince != 0 && !e.Over() }

func (e *end) Changed()                 { e.changed = true }
func (e *end) UnclaimedTags() int       { return maxTags - simTags + e.tags }
func (e *end) Written(wire.CardSet)     {}
func (e *end) Answered(int, wire.Flags) {}

func (e *end) Noticed(tag uint64) {
	w := e.world.writes[tag-1]
	w.arrivals++
	e.tags++
	e.latestStart = max(e.latestStart, w.started)
	e.check(w.arrivals == 1, "a notice came twice")
	e.check(e.tags <= simTags, "the mailbox overflowed")
	e.check(!e.heardClose, "a notice came after the peer's close was reported")
}

func (e *end) Gone(reason error) {
	e.lose(func() {
		e.watchedSince = 0
		e.reason = reason
		if errors.Is(reason, ErrPeerClosed) {
			e.check(e.peer.Stopped(), "a peer that is open was reported closed")
			e.heardClose = true
		}
	})
}

func (e *end) lose(report func()) {
	e.counts["losses"]++
	e.Lose(func(err error) {
		if err == nil {
			e.lostAt = e.step()
			for _, l := range e.leases {
				l.closed = true
			}
		}
		report()
	})
}

// advance posts what is ready, and reports whether it has looked.
func (e *end) advance() bool {
	if !e.changed {
		return false
	}
	e.changed = false
	for _, ok := e.HasMessage(); ok; _, ok = e.HasMessage() {
		e.post(e.TakeMessage(e.dice.IntN(simCards)))
	}
	for _, w := range slices.Clone(e.writes) {
		for card := range simCards {
			w.postChunk(card)
		}
	}
	return true
}

func (e *end) post(m wire.Message) {
	m, _ = wire.DecodeMessage(m.Encode(new([wire.MessageSize]byte)))
	if m.Kind == wire.Notice {
		e.world.writes[m.Tag-1].seq = m.Seq
	}
	e.carry(e.at, e.to, func() bool {
		if m.Kind.Numbered() && !slices.Contains(e.atCard, m.Seq) {
			e.atCard = append(e.atCard, m.Seq)
		}
		if !e.swallows || m.Kind != wire.Notice || m.Tag != 1 {
			e.to.do(func() { e.peer.receive(m) })
		}
		return true
	}, func(ok bool) {
		switch {
		case !m.Kind.Numbered():
		case ok:
			e.Delivered(m.Seq)
		case e.to.crashed && e.oneIn(2):
			e.Unreachable()
		case e.oneIn(2): // otherwise it hears nothing
			e.Undelivered(m.Seq)
		}
	})
}

func (e *end) receive(m wire.Message) {
	switch {
	case e.Link != nil && !e.Over():
		e.Receive(&m)
	case m.Kind == wire.Heartbeat:
		e.post(wire.Message{Kind: wire.Refusal})
	}
}

func (w *write) postChunk(card int) {
	e := w.from
	if w.queued == 0 || w.err != nil {
		return
	}
	_, generation, ok := e.Target(card)
	if !ok {
		return
	}
	w.queued--
	w.inFlight++
	e.Changed()
	ended := false
	land := func() bool {
		if e.to.crashed || generation <= e.to.inErr[card] {
			return false
		}
		w.landed()
		return true
	}
	finish := func(ok bool) {
		if ended {
			return
		}
		ended = true
		w.inFlight--
		if !ok {
			w.chunkFailed(card, generation, land)
		}
		w.proceed()
	}
	e.carry(e.at, e.to, land, finish)
	if e.faulty && e.oneIn(20) { // it is taken back
		e.at.later(e.upTo(time.Millisecond), func() { finish(false) })
	}
}

func (w *write) chunkFailed(card int, generation wire.Generation, land func() bool) {
	e := w.from
	for range 3 { // its packets stay in the network
		e.after(e.upTo(time.Millisecond<<e.dice.IntN(13)), func() {
			e.counts["late writes"]++
			land()
		})
	}
	e.WriteFailed(card, generation)
	e.Changed()
	w.queued++
	w.failures++
	if w.failures > 3 && e.faulty {
		w.Fail(ErrPeerGone)
	}
}

// landed holds the guarantees about memory.
func (w *write) landed() {
	owner := w.from.peer
	owner.check(w.done == 0 || w.err != nil, "a byte landed after its write had succeeded")
	owner.check(w.arrivals == 0, "a byte landed after its tag")
	owner.check(w.done == 0 || owner.latestStart < w.done, "a byte of a failed write landed after a later write or notice")
	owner.check(w.lease == nil || !w.lease.closed, "a byte landed through a closed lease")
	owner.check(!owner.safe, "a byte landed after Close")
	owner.check(w.started > owner.lostAt, "a byte landed after its writer was reported gone")
	owner.check(!owner.at.revoked[w.Region], "the record of a closed region reached a later one")
	owner.latestStart = max(owner.latestStart, w.started)
}

func (w *write) Fail(err error) {
	if w.err == nil && !w.ended {
		w.err = err
		w.proceed()
	}
}

func (w *write) Notified() {
	for seq := range w.seq + 1 { // or the sender could exit, and leave a gap before it
		w.from.check(slices.Contains(w.from.atCard, seq), "a notice was reported as sent while a message was missing")
	}
	w.sent = true
	w.proceed()
}

func (w *write) proceed() {
	e := w.from
	switch {
	case w.inFlight > 0 || w.ended || w.err == nil && w.queued > 0:
	case w.err == nil && w.tag != 0 && !w.notifying:
		w.notifying = true
		e.Rest(&w.Call)
		e.Notify(&w.Call, w.tag)
	case w.err != nil || w.tag == 0 || w.sent:
		e.End(&w.Call)
		if errors.Is(w.err, ErrPeerGone) {
			e.lose(w.finish)
		} else {
			w.finish()
		}
	}
}

func (w *write) finish() {
	e := w.from
	w.done = e.step()
	e.writes = slices.DeleteFunc(e.writes, func(other *write) bool { return other == w })
	if w.err == nil {
		e.counts["successes"]++
	} else {
		e.counts["failures"]++
	}
}
