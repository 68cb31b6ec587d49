package protocol

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

// Driver is what a Link needs of the code that moves its messages and requests.
type Driver interface {
	// Changed says that the link may have a message to send, let calls post, need ticks or be over.
	Changed()
	// Noticed delivers a notice.
	Noticed(tag uint64)
	// UnclaimedTags returns how many different tags wait to be taken.
	UnclaimedTags() int
	// Written says that the peer's writes have completed on some of this host's cards.
	Written(cards wire.CardSet)
	// Answered passes on the flags of a TargetReply for one of the peer's cards.
	Answered(card int, flags wire.Flags)
	// Gone says that the peer's process is silent, or has closed the link. Calls have been failed.
	Gone(reason error)
}

// Link is one end of a link. It is the owner of this host's memory, and the initiator of
// requests to the peer's.
type Link struct {
	host          *Host
	driver        Driver
	index         int // in host.links
	awaitsCommand bool

	channel
	owner
	initiator
	notices
	closing

	established bool // calls may proceed
	outdated    bool // see Outdated

	// These count only while something waits for the peer's process.
	silence        time.Duration // since its last message
	unanswered     time.Duration // since its last answer to a request
	sinceHeartbeat time.Duration
}

// NewLink returns a link to a peer that has, or will get, offer. It sends nothing until Open or
// the peer's first message, and calls wait for Establish or the peer's Hello.
func (h *Host) NewLink(driver Driver, offer Offer, peer []wire.Card) *Link {
	l := &Link{host: h, driver: driver, index: len(h.links)}
	h.links = append(h.links, l)
	l.credit = maxTags
	l.regionsDue = slices.Clone(h.revokedRegions)
	l.requests = make([]request, len(h.cards))
	l.asked = make([]wire.Generation, len(h.cards))
	for _, c := range offer.Cards {
		l.given = append(l.given, c.Generation)
	}
	for _, c := range peer {
		l.targets = append(l.targets, peerTarget{fenced: max(c.Generation, 1) - 1, known: c.Generation != 0, target: c.Target})
	}
	l.outdated = offer.revocations != h.revocations && l.exposed()
	return l
}

// Remove forgets a link that is over, or that no peer has ever held.
func (l *Link) Remove() {
	h := l.host
	last := h.links[len(h.links)-1]
	last.index = l.index
	h.links[l.index] = last
	h.links[len(h.links)-1] = nil
	h.links = h.links[:len(h.links)-1]
}

// Outdated reports whether regions were revoked between the offer and NewLink. The peer must
// then wait for Hello, which comes after those revocations.
func (l *Link) Outdated() bool { return l.outdated }

// Open says that the peer's end exists. With greet, that end waits for Hello.
func (l *Link) Open(greet bool) {
	l.reachable = !l.over
	if l.outdated {
		l.sendDue()
	}
	if greet {
		l.send(wire.Message{Kind: wire.Hello})
	}
	l.driver.Changed()
}

// Establish lets calls proceed.
func (l *Link) Establish() {
	l.established = true
	l.sendNotices()
	l.driver.Changed()
}

// Receive takes a message from the peer's process.
func (l *Link) Receive(m *wire.Message) {
	if l.over {
		return
	}
	if m.Kind == wire.Refusal {
		l.refuse()
		return
	}
	l.silence = 0
	if !l.reachable {
		l.reachable = true
		l.driver.Changed()
	}
	switch {
	case m.Kind.Numbered():
		l.receiveNumbered(m)
	case m.Kind == wire.Alive:
		l.noteAcknowledged(m.Seq)
	case m.Kind == wire.Heartbeat:
		l.aliveDue = true
		l.driver.Changed()
	}
}

// handle takes the numbered messages, in order.
func (l *Link) handle(m *wire.Message) {
	if m.Written != 0 {
		l.driver.Written(m.Written)
	}
	switch m.Kind {
	case wire.Hello:
		l.Establish()
	case wire.Notice:
		l.handleNotice(m)
	case wire.CreditRequest:
		l.grantCredit()
	case wire.Credit:
		l.handleCredit(m)
	case wire.TargetRequest:
		l.handleTargetRequest(m)
	case wire.TargetReply:
		l.handleTargetReply(m)
	case wire.RevokeLeases, wire.RevokeRegions:
		l.handleRevoke(m)
	case wire.Revoked:
		l.handleRevoked(m)
	case wire.Reset:
		l.handleReset(m)
	case wire.Close:
		l.handleClose(m)
	}
}

// NeedsTick reports whether the link has a timer running, other than for being watched.
func (l *Link) NeedsTick() bool {
	return !l.over && (l.Sending() || len(l.calls) > 0 || len(l.confirmations) > 0 || l.closeSent || l.refused || l.missing)
}

// Tick lets time pass. Watched says that the program waits to hear from the peer. Mute says
// that this host cannot send, so that the peer is not to blame for its silence.
func (l *Link) Tick(elapsed time.Duration, watched, mute bool) {
	l.repeatOverdue()
	l.expireConfirmations()
	l.checkMissing()
	l.tickClose()
	if l.stopped != nil || mute {
		return
	}
	awaitsAnswer := len(l.calls) > 0 && (l.asking > 0 || l.debts > 0 || l.creditAsked || !l.established)
	if awaitsAnswer {
		l.unanswered += elapsed
	} else {
		l.unanswered = 0
	}
	if !watched && !awaitsAnswer && l.notifying == 0 {
		l.silence = min(l.silence, l.host.timeout) // the next wait gives the peer answerTime
		return
	}
	l.sinceHeartbeat += elapsed
	if l.sinceHeartbeat >= HeartbeatInterval && l.reachable {
		l.sinceHeartbeat = 0
		l.heartbeatDue = true
		l.driver.Changed()
	}
	l.silence += elapsed
	l.checkSilence()
}

func (l *Link) checkSilence() {
	timeout := l.host.timeout
	switch {
	case !l.reachable && l.silence >= timeout:
		l.silence = 0
		l.gone(fmt.Errorf("the peer has not called Offer.Finish for %v, so %w: %w", timeout, ErrPeerGone, os.ErrDeadlineExceeded))
	case l.silence-answerTime >= timeout:
		l.silence = timeout
		l.gone(fmt.Errorf("the peer's process has not answered for %v, so %w; check that it runs, or raise TransportConfig.Timeout: %w",
			timeout, ErrPeerGone, os.ErrDeadlineExceeded))
	case (l.unanswered-answerTime)/2 >= timeout:
		l.unanswered = 0
		l.failCalls(fmt.Errorf("the peer runs, and has left a request unanswered for twice %v; check its cards: %w", timeout, os.ErrDeadlineExceeded))
	}
}

func (l *Link) gone(reason error) {
	l.unanswered = 0
	l.failCalls(reason)
	l.driver.Gone(reason)
}
