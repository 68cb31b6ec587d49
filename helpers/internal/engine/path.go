package engine

import (
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// health says whether a path gets requests and messages. Only one that is up does.
type health uint8

const (
	up      health = iota
	suspect        // has not failed, but must answer a probe first
	down           // has failed, and answered no probe since
)

// path joins a local card to one of the peer's devices. The handshake makes the paired
// paths. Crossings are added only when all of those are down.
type path struct {
	link     *Link
	index    int // in link.paths
	card     *card
	remote   int // the index of the peer's device
	ah       *efa.AH
	crossing *crossing // nil for a paired path

	requests, bytes int   // of transfers, in flight
	messages        int   // in flight, the probe included
	moved           int64 // bytes that have arrived
	blocked         bool  // in card.blocked
	inRefills       bool
	pace            pathPace

	health   health
	err      error // the latest failure
	class    errorClass
	failedAt instant // the latest time at which it is known to have been broken

	// refusal is the error of a request that the peer's target refused, until the peer says
	// whether a fence explains it. unexplained counts those that none did, since the last success.
	refusal     error
	unexplained int

	// silence is how long requests have been in flight since the last answer or failure.
	// It adds up across transfers.
	silence    time.Duration
	silentAt   instant // the last tick at which it was down and stalled
	justActive bool    // it answered or became busy since the last tick, so the next adds no silence
	excused    bool    // since the last tick its card has completed requests that were ahead of its own
	stalled    bool    // what is in flight has had no answer for stallTime

	probedAt    instant // when the probe in flight was posted; zero if there is none
	nextProbe   instant // the earliest time for another probe, while it is not up
	probeWanted bool    // probe it as soon as the card has room
}

func (p *path) String() string { return fmt.Sprintf("%s to %v", p.card.dev.Name(), p.peerGID()) }

func (p *path) peerGID() efa.GID { return p.link.peer.Cards[p.remote].GID }

func (p *path) idle() bool { return p.requests == 0 && p.messages == 0 }

// ready reports whether p takes new work.
func (p *path) ready() bool { return p.health == up && !p.stalled }

// servesAll reports whether p is not down, and can carry whatever the Engine can.
func (p *path) servesAll() bool {
	return p.health != down && p.card.sendOps == p.card.engine.sendOps
}

// canSend is false if a fault of this host keeps messages from leaving on p.
func (p *path) canSend() bool {
	if p.health == down {
		return p.class != localFault
	}
	return !p.blocked || p.card.current != nil
}

// mayBeCardFault reports whether another pair of cards might escape p's failure.
func (p *path) mayBeCardFault() bool { return p.class != refused && p.class != noQP }

// becomeBusy comes before any post on p.
func (p *path) becomeBusy() {
	if !p.idle() {
		return
	}
	e := p.card.engine
	p.justActive = true
	p.silence = min(p.silence, e.Timeout-e.stallTime) // however long it was silent before, it gets a moment to answer
	p.link.busyPaths++
	p.link.activate()
}

// checkIdle comes after any request or message of p has ended.
func (p *path) checkIdle() {
	if p.idle() {
		p.setStalled(false)
		p.link.busyPaths--
	}
}

// addRequests counts transfers' requests as in flight, or with negative numbers as ended.
func (p *path) addRequests(requests, bytes int) {
	p.countOnCard(-1)
	p.requests += requests
	p.bytes += bytes
	p.link.pace.inFlight += bytes
	p.countOnCard(1)
}

// countOnCard adds p's load to its card's, or with a sign of -1 takes it away.
func (p *path) countOnCard(sign int) {
	if p.requests > 0 && !p.stalled {
		p.card.busyPaths += sign
		p.card.bytes += sign * p.bytes
	}
}

// release counts requests as ended, and has p refilled.
func (p *path) release(requests, bytes int) {
	p.addRequests(-requests, -bytes)
	p.checkIdle()
	if e := p.card.engine; !p.inRefills {
		p.inRefills = true
		e.refills = append(e.refills, p)
	}
}

func (p *path) setStalled(stalled bool) {
	if stalled == p.stalled {
		return
	}
	p.countOnCard(-1)
	p.stalled = stalled
	p.countOnCard(1)
	p.link.pace.stale = true
	p.link.markChanged()
}

// answered records that the peer's device has answered.
func (p *path) answered() {
	p.silence = 0
	p.justActive = true
	p.setStalled(false)
	if p.health == suspect && p.crossing.isMutual() {
		p.setHealth(up)
	}
}

// unanswered records that a request was taken back. If p was stalled, it must answer a
// probe before transfers use it again.
func (p *path) unanswered() {
	if p.stalled && p.health == up {
		p.setHealth(suspect)
	}
	p.nextProbe = 0
	p.link.checkTransfers = true
	p.link.markChanged()
}

func (p *path) setHealth(h health) {
	l, was := p.link, p.health
	if h == was {
		return
	}
	p.health = h
	l.healthChanged(p, was)
	if l.closed {
		return
	}
	attrs := []slog.Attr{slog.String("device", p.card.dev.Name()), slog.String("peer", p.peerGID().String())}
	if h == down {
		l.engine.log(slog.LevelWarn, "efa: path is down", append(attrs, slog.Any("error", p.err))...)
	} else if was == down {
		l.engine.log(slog.LevelInfo, "efa: path is back", attrs...)
	}
}

// fail marks p as down. It is known to have been broken at the given time, so transfers that
// started before then give up on it. With a time of zero, they wait for a probe's result.
func (p *path) fail(class errorClass, err error, at instant) {
	l := p.link
	if l.protocol.Over() { // closing its AH fails what is in flight
		return
	}
	p.err = err
	p.class = class
	p.failedAt = max(p.failedAt, at)
	p.silence = 0
	p.nextProbe = l.engine.now() + probeInterval
	p.setHealth(down)
	l.checkTransfers = true
	l.markChanged()
}

// requestFailed marks p as down, after the failure of a request or a message.
func (p *path) requestFailed(class errorClass, err error) {
	if class == noAnswer {
		p.fail(class, err, p.link.engine.now())
	} else { // the failure may be this request's alone, so other transfers wait for a probe of p
		p.fail(class, err, 0)
	}
}

// targetAnswered takes the peer's answer about the target that p leads to.
func (p *path) targetAnswered(flags wire.Flags) {
	refusal := p.refusal
	p.refusal = nil
	switch {
	case flags&wire.HasTarget == 0:
		p.fail(noTarget, errNoTarget, p.link.engine.now())
	case refusal == nil || flags&wire.WasLive == 0: // nothing was refused, or a fence explains it
	case p.unexplained == 0:
		p.unexplained++
		p.requestFailed(refused, refusal)
	default: // it answers probes, and refuses every request
		p.fail(refused, refusal, p.link.engine.now())
	}
}

func (p *path) tick(now instant, elapsed time.Duration) {
	p.checkReply(now)
	p.sampleIfMoved(now)
	excused := p.excused && !p.stalled
	p.excused = false
	if p.idle() || p.justActive {
		p.justActive = false
		return
	}
	if excused {
		p.silence = 0
		return
	}
	e := p.card.engine
	p.silence += elapsed
	if !p.stalled && p.silence >= e.stallTime {
		p.setStalled(true)
		// Probe the other paths now, so that a silent host takes one Timeout to detect, and not one for each path.
		if p.health != down {
			p.link.probeOthers = true
		}
	}
	if p.silence >= e.Timeout {
		p.fail(noAnswer, fmt.Errorf("nothing completed for %v; check the link and the peer, or raise TransportConfig.Timeout: %w",
			e.Timeout, os.ErrDeadlineExceeded), now)
	}
	if p.stalled && p.health == down {
		p.silentAt = now
	}
}
