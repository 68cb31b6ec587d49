// Package protocol is what the two ends of a link agree on: an ordered channel of messages,
// fences, leases and closing.
//
// It is a state machine with no I/O, clock or goroutine. Its driver tells it of messages, of
// the results of commands and of the time that has passed, one call at a time. It answers
// through [Cards], [Driver] and [Caller].
//
// Only the target can refuse a write that is still in the network. So reads and writes go to
// a target QP on each card, and to fence a card is to move that QP to ERR. The next target has
// the next generation. A peer learns it only through the channel, behind every revocation
// and reset that came before. A link is exposed while its peer knows a target that is not
// fenced.
package protocol

import (
	"slices"
	"time"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

const (
	// repeatTime is how long a message may be in flight before it is sent on another path.
	repeatTime = 200 * time.Millisecond
	// HeartbeatInterval is the time between heartbeats, while something waits for the peer.
	HeartbeatInterval = 500 * time.Millisecond
	// answerTime is added to the time-out of a silent process. It covers two heartbeats.
	answerTime = time.Second
	// confirmTime is how long a peer may take to confirm a close before it is fenced.
	confirmTime = 500 * time.Millisecond
	// fenceInterval is the least time between two fences of a card, so that other peers'
	// requests finish however many peers fail.
	fenceInterval = 500 * time.Millisecond
	// LastWordsTime lets a message arrive that the peer sent just before it went.
	LastWordsTime = 250 * time.Millisecond
)

// Cards starts a host's commands. Each must return before it reports its result.
type Cards interface {
	// Fence moves the card's target to ERR, and then calls [Host.Fenced].
	Fence(card int)
	// MakeTarget creates a target, and then calls [Host.Made].
	MakeTarget(card int)
}

// Host is the state that all links of a Transport share.
type Host struct {
	driver  Cards
	timeout time.Duration
	now     time.Duration // the sum of all ticks
	cards   []card

	links   []*Link
	waiting []*Link // for a command's result

	closedRegions, revokedRegions ranges
	revocations                   int // calls of RevokeRegions
}

type card struct {
	fenced wire.Generation // this and all before it are in ERR, or gone
	live   bool            // generation fenced+1 exists
	target wire.QP

	wanted          bool // a fence is due
	fencing, making bool // a command is running
	justFenced      bool // the next tick sets nextFence
	nextFence       time.Duration
}

// NewHost takes the first target of each card.
func NewHost(driver Cards, timeout time.Duration, targets []wire.QP) *Host {
	h := &Host{driver: driver, timeout: timeout}
	for _, target := range targets {
		h.cards = append(h.cards, card{live: true, target: target})
	}
	return h
}

// Offer is a host's targets as a handshake tells them.
type Offer struct {
	// Cards have no GID and no Receiver yet.
	Cards       []wire.Card
	revocations int
}

// Offer changes nothing. Once regions have been revoked it holds no targets, so that a new
// peer hears of those regions first.
func (h *Host) Offer() Offer {
	offer := Offer{Cards: make([]wire.Card, len(h.cards)), revocations: h.revocations}
	for i, c := range h.cards {
		if c.live && h.revocations == 0 {
			offer.Cards[i] = wire.Card{Generation: c.fenced + 1, Target: c.target}
		}
	}
	return offer
}

// Tick lets time pass. The driver calls it before the links' Tick.
func (h *Host) Tick(elapsed time.Duration) {
	h.now += elapsed
	for i := range h.cards {
		if c := &h.cards[i]; c.justFenced {
			c.justFenced = false
			c.nextFence = h.now + fenceInterval
		}
		h.startFence(i)
	}
}

// NeedsTick reports whether a card is resting from a fence.
func (h *Host) NeedsTick() bool {
	return slices.ContainsFunc(h.cards, func(c card) bool { return c.justFenced || h.now < c.nextFence })
}

// wantFence has a generation of a card fenced, unless that is done or under way.
func (h *Host) wantFence(card int, generation wire.Generation) {
	if c := &h.cards[card]; generation > c.fenced && !c.fencing {
		c.wanted = true
		h.startFence(card)
	}
}

func (h *Host) startFence(card int) {
	c := &h.cards[card]
	if !c.wanted || c.justFenced || h.now < c.nextFence {
		return
	}
	c.wanted = false
	c.fencing = true
	h.driver.Fence(card)
}

// Fenced takes the result of [Cards.Fence].
func (h *Host) Fenced(card int, err error) {
	c := &h.cards[card]
	c.fencing = false
	c.justFenced = true
	if err == nil {
		c.fenced++
		c.live = false
		h.makeTarget(card)
	}
	h.wake(func(l *Link) { l.fenceEnded(card, err) })
}

func (h *Host) makeTarget(card int) {
	h.cards[card].making = true
	h.driver.MakeTarget(card)
}

// Made takes the result of [Cards.MakeTarget].
func (h *Host) Made(card int, target wire.QP, err error) {
	c := &h.cards[card]
	c.making = false
	c.live = err == nil
	c.target = target
	h.wake((*Link).answerRequests)
}

// awaitCommand has l told of the next command's result.
func (h *Host) awaitCommand(l *Link) {
	if !l.awaitsCommand {
		l.awaitsCommand = true
		h.waiting = append(h.waiting, l)
	}
}

func (h *Host) wake(tell func(*Link)) {
	waiting := h.waiting
	h.waiting = nil
	for _, l := range waiting {
		l.awaitsCommand = false
		tell(l)
	}
}

// CloseRegion notes that a region has closed. No peer is told.
func (h *Host) CloseRegion(number uint64) {
	h.closedRegions.add(wire.Range{First: number, Last: number})
}

// RevokeRegions tells every link, later ones too, of regions that have closed. It calls done once
// no peer can reach memory through them. Their closed neighbours go with them, so that the ranges merge.
func (h *Host) RevokeRegions(numbers []uint64, done func(error)) {
	var closed ranges
	for _, number := range numbers {
		run := h.closedRegions[h.closedRegions.search(number)]
		closed.add(run)
		h.revokedRegions.add(run)
	}
	h.revocations++
	all := newJoin(done)
	for _, l := range h.links {
		for _, r := range closed {
			l.revoke(wire.RevokeRegions, r, all.add())
		}
	}
	all.finish(nil)
}

// join calls done with the first error, once its maker and everything that it added have finished.
type join struct {
	left int
	err  error
	done func(error)
}

func newJoin(done func(error)) *join { return &join{left: 1, done: done} }

func (j *join) add() func(error) {
	j.left++
	return j.finish
}

func (j *join) finish(err error) {
	if j.err == nil {
		j.err = err
	}
	j.left--
	if j.left == 0 {
		j.done(j.err)
	}
}
