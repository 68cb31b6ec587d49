package protocol

import (
	"slices"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

// owner is a link's state as the target of the peer's reads and writes. Its slices are by card.
type owner struct {
	given    []wire.Generation // the latest that the peer has been sent
	asked    []wire.Generation // the latest that the peer has asked to have fenced
	requests []request
	barriers []barrier
	losses   int // calls of Lose that wait for their fences

	revoker
}

// request is the peer's unanswered requests for one card's target.
type request struct {
	pending bool
	flags   wire.Flags // for the reply
	retried bool       // the card had no target, and has been asked for one again
}

// barrier waits until a generation of each card is fenced.
type barrier struct {
	generations []wire.Generation
	done        func(error)
}

// allFenced reports whether each card's generation is fenced.
func (h *Host) allFenced(generations []wire.Generation) bool {
	for card, generation := range generations {
		if generation > h.cards[card].fenced {
			return false
		}
	}
	return true
}

func (l *Link) exposed() bool { return !l.host.allFenced(l.given) }

// inUse returns the generations on which a request of the peer may still arrive.
func (l *Link) inUse() []wire.Generation {
	if l.peerStopped {
		return l.asked
	}
	return l.given
}

// fence calls done once each card's generation is fenced, or a card has refused.
func (l *Link) fence(generations []wire.Generation, done func(error)) {
	if l.host.allFenced(generations) {
		done(nil)
		return
	}
	l.barriers = append(l.barriers, barrier{slices.Clone(generations), done})
	l.host.awaitCommand(l)
	for card, generation := range generations {
		l.host.wantFence(card, generation)
	}
}

func (l *Link) fenceEnded(card int, err error) {
	fenced := l.host.cards[card].fenced
	if r := &l.requests[card]; err != nil && r.pending && l.asked[card] > fenced {
		r.flags |= wire.FenceRefused
	}
	barriers := l.barriers
	l.barriers = nil
	for _, b := range barriers {
		switch {
		case l.host.allFenced(b.generations):
			b.done(nil)
		case err != nil && b.generations[card] > fenced:
			b.done(cannotFence(err))
		default:
			l.barriers = append(l.barriers, b)
		}
	}
	l.answerRequests()
}

func (l *Link) handleTargetRequest(m *wire.Message) {
	card := int(m.Card)
	if card >= len(l.requests) {
		return
	}
	c, r := &l.host.cards[card], &l.requests[card]
	generation := min(m.Generation, l.given[card])
	r.pending = true
	if generation > c.fenced && !c.fencing {
		r.flags |= wire.WasLive
	}
	if m.Flags&wire.MustFence != 0 {
		l.asked[card] = max(l.asked[card], generation)
		l.host.wantFence(card, generation)
	}
	l.answerRequests()
}

// answerRequests answers those that need no further command.
func (l *Link) answerRequests() {
	if len(l.barriers) > 0 {
		l.host.awaitCommand(l)
	}
	if l.stopped != nil || l.losses > 0 {
		return
	}
	for card := range l.requests {
		c, r := &l.host.cards[card], &l.requests[card]
		switch {
		case !r.pending:
		case c.fencing || c.making || l.asked[card] > c.fenced && r.flags&wire.FenceRefused == 0:
			l.host.awaitCommand(l)
		case !c.live && !r.retried:
			r.retried = true
			l.host.awaitCommand(l)
			l.host.makeTarget(card)
		default:
			l.reply(card)
		}
	}
}

func (l *Link) reply(card int) {
	c := &l.host.cards[card]
	m := wire.Message{Kind: wire.TargetReply, Card: uint8(card), Flags: l.requests[card].flags, Generation: c.fenced}
	l.requests[card] = request{}
	if c.live {
		m.Flags |= wire.HasTarget
		m.Target = c.target
		l.given[card] = c.fenced + 1
	}
	l.sendDue()
	l.send(m)
}

// Lose calls done once nothing that the peer has started can land, even if it comes back.
// Unless the result is an error, the leases are then closed. The peer's later calls work.
func (l *Link) Lose(done func(error)) {
	l.losses++
	l.stopAwaitingConfirmations()
	l.fence(l.inUse(), func(err error) {
		l.losses--
		if err == nil {
			l.resetDue = true
			l.resetLeases = l.lastLease
			l.leasesDue = nil
		}
		done(err)
		l.sendResetIfIdle()
		l.answerRequests()
	})
}
