package protocol

import "github.com/efa-go/verbs/helpers/internal/wire"

// initiator is a link's state as the poster of reads and writes.
type initiator struct {
	targets []peerTarget // by the peer's card
	asking  int          // how many of them await a reply
	debts   int          // how many of them are owed a fence
	written wire.CardSet

	calls   []*Call
	moving  int                // calls that are not at rest
	byLease map[uint64][]*Call // those of them that have a lease

	closedLeases, closedRegions ranges
	revocationsSeen             uint64 // with MustConfirm
}

// peerTarget is what this end knows of one of the peer's cards.
type peerTarget struct {
	fenced wire.Generation
	known  bool // target is generation fenced+1
	target wire.QP

	asking     bool
	owed       bool // a write to generation fenced+1 may still land
	fenceAsked bool
}

// Target returns where a request for one of the peer's cards goes, if one may be posted now.
// None may while a fence is owed: the next write could be overtaken by the one that failed,
// and a transfer that posts a chunk again could succeed before the first copy lands.
func (l *Link) Target(card int) (target wire.QP, generation wire.Generation, ok bool) {
	t := &l.targets[card]
	if !l.established || l.debts > 0 {
		return 0, 0, false
	}
	if !t.known {
		l.askForTarget(card, 0)
	}
	return t.target, t.fenced + 1, !t.asking
}

// Wrote says that a write to one of the peer's cards has succeeded.
func (l *Link) Wrote(card int) { l.written |= 1 << card }

func (l *Link) takeWritten() wire.CardSet {
	written := l.written
	l.written = 0
	return written
}

// WriteFailed says that a write that was posted has failed, or was taken back. Its packets
// may still be in the network, so the link owes a fence, unless there has been one.
func (l *Link) WriteFailed(card int, generation wire.Generation) {
	if t := &l.targets[card]; generation > t.fenced && !t.owed {
		t.owed = true
		l.debts++
		l.askForOwedFences()
	}
}

// ReadRefused says that a read was refused, which a fence may explain.
func (l *Link) ReadRefused(card int, generation wire.Generation) {
	if generation > l.targets[card].fenced {
		l.askForTarget(card, 0)
	}
}

// ExpectsToWork reports whether this end knows no reason why a generation of one of the peer's
// cards would refuse a request.
func (l *Link) ExpectsToWork(card int, generation wire.Generation) bool {
	t := &l.targets[card]
	return generation > t.fenced && !t.asking
}

// OwesFence reports whether a write that has failed may still land.
func (l *Link) OwesFence() bool { return l.debts > 0 }

func (l *Link) askForOwedFences() {
	if l.debts == 0 {
		return
	}
	for card := range l.targets {
		if t := &l.targets[card]; t.owed && !t.fenceAsked {
			t.fenceAsked = true
			l.askForTarget(card, wire.MustFence)
		}
	}
}

func (l *Link) askForTarget(card int, flags wire.Flags) {
	t := &l.targets[card]
	if t.asking && flags == 0 {
		return
	}
	if !t.asking {
		t.asking = true
		l.asking++
	}
	m := wire.Message{Kind: wire.TargetRequest, Card: uint8(card), Flags: flags}
	if t.known {
		m.Generation = t.fenced + 1
	}
	l.send(m)
}

func (l *Link) handleTargetReply(m *wire.Message) {
	card := int(m.Card)
	if card >= len(l.targets) {
		return
	}
	t := &l.targets[card]
	l.unanswered = 0
	if t.asking {
		t.asking = false
		l.asking--
	}
	if t.owed && m.Generation > t.fenced {
		t.owed = false
		t.fenceAsked = false
		l.debts--
	}
	t.fenced = m.Generation
	t.known = m.Flags&wire.HasTarget != 0
	t.target = m.Target
	if t.owed && m.Flags&wire.FenceRefused != 0 {
		t.fenceAsked = false // the next call asks again
		l.failCalls(errPeerCannotFence)
	}
	l.driver.Answered(card, m.Flags)
	l.sendNotices()
	l.driver.Changed()
}
