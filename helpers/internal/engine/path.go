package engine

import (
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// health says whether a path gets transfers' requests. Only one that is up does.
type health uint8

const (
	up      health = iota
	suspect        // has not failed, but must answer a probe first
	down           // has failed, and answered no probe since
)

// errorClass says whose fault a failed request is.
type errorClass uint8

const (
	badRequest errorClass = iota // a bad key or range: the transfer fails, and the path stays up
	noAnswer                     // the path's: the peer's device did not answer
	refused                      // the path's: the peer's device has no such QP, or no AH for ours
	localFault                   // this host's, and never blamed on the peer
)

func classify(wc *efa.WC) errorClass {
	switch wc.Status {
	case efa.WCLocProtErr, efa.WCLocLenErr, efa.WCRemAccessErr:
		return badRequest
	case efa.WCRespTimeoutErr:
		return noAnswer
	case efa.WCWRFlushErr, efa.WCLocQPOpErr:
		return localFault
	}
	return refused
}

// path joins a local card to one of the peer's devices. The handshake makes the paired
// paths. Crossings are added only when all of those are down.
type path struct {
	link     *Link
	card     *card
	remote   int // the index of the peer's device
	dest     efa.Dest
	crossing *crossing // nil for a paired path

	requests, bytes int   // of transfers, in flight
	moved           int64 // bytes that have arrived
	blocked         bool  // in card.blocked

	health   health
	err      error // the latest failure
	class    errorClass
	failedAt instant // the latest time at which it is known to have been broken

	// silence is how long requests have been in flight since the last answer or failure.
	// It adds up across transfers.
	silence    time.Duration
	silentAt   instant // the last tick at which it was down and stalled
	justActive bool    // it answered or became busy since the last tick, so the next adds no silence
	stalled    bool    // what is in flight has had no answer for stallTime

	probedAt    instant // when the probe in flight was posted; zero if there is none
	nextProbe   instant // the earliest time for another probe, while it is not up
	probeWanted bool    // probe it as soon as the card has room
}

func (p *path) String() string { return fmt.Sprintf("%s to %v", p.card.dev.Name(), p.peerGID()) }

func (p *path) peerGID() efa.GID { return p.link.peer.Endpoints[p.remote].GID }

func (p *path) idle() bool { return p.requests == 0 && p.probedAt == 0 }

// room returns how many requests of transfers p may post now. The paths that answer share
// three quarters of the queue evenly. The rest is kept for those with nothing in flight,
// a slot each, so that peers that go silent cannot hold all of it.
func (p *path) room() int {
	c, q := p.card, p.card.current
	if p.health != up || p.stalled {
		return 0
	}
	if q.room() == 0 {
		c.block(p)
		return 0
	}
	shared := q.depth - q.depth/4
	room := min(c.engine.cfg.QueueDepth, shared/max(1, c.busyPaths-c.stalledPaths)) - p.requests
	room = min(room, shared-q.inFlight)
	if p.requests == 0 {
		return max(room, 1)
	}
	return max(room, 0)
}

// acquire counts requests of t, or a probe if t is nil, as in flight.
func (p *path) acquire(t *Transfer, requests, bytes int) {
	e := p.card.engine
	if p.idle() {
		// However long it was silent before, it gets a moment to answer.
		p.justActive, p.silence = true, min(p.silence, e.cfg.Timeout-e.stallTime)
		p.link.busyPaths++
		p.link.activate()
	}
	if t == nil {
		p.probedAt = e.now()
		return
	}
	if p.requests == 0 {
		p.card.busyPaths++
	}
	p.requests, p.bytes, t.inFlight = p.requests+requests, p.bytes+bytes, t.inFlight+requests
}

// release undoes acquire, except for t.inFlight, which t lowers as it handles the result.
func (p *path) release(t *Transfer, requests, bytes int) {
	if t == nil {
		p.probedAt = 0
	} else {
		p.requests, p.bytes = p.requests-requests, p.bytes-bytes
		if p.requests == 0 {
			p.card.busyPaths--
		}
	}
	if p.idle() {
		p.stalled = false
		p.link.busyPaths--
	}
	p.link.markChanged()
}

// answered records a successful completion.
func (p *path) answered() {
	p.silence, p.justActive, p.stalled = 0, true, false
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
	p.nextProbe, p.link.checkTransfers = 0, true
}

func (p *path) setHealth(h health) {
	l, was := p.link, p.health
	if h == was {
		return
	}
	p.health = h
	l.healthChanged(p, was)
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
	if l.closed {
		return
	}
	p.err, p.class, p.failedAt = err, class, max(p.failedAt, at)
	p.silence, p.nextProbe = 0, l.engine.now()+probeInterval
	p.setHealth(down)
	l.checkTransfers = true
	l.markChanged()
}

// probe sends a message that asks only for an acknowledgement, unless one is in flight.
func (p *path) probe() {
	l, c := p.link, p.card
	p.probeWanted = false
	switch {
	case p.probedAt != 0 || l.closed:
		return
	case p.dest.AH == nil:
		p.resolve()
		return
	case c.current.room() == 0:
		p.probeWanted = true
		c.block(p)
		return
	}
	m := wire.Message{Session: l.session}
	if p.crossing != nil {
		m.Kind, m.Device = p.crossing.kind(), uint8(c.index)
	}
	c.current.postMessage(p, nil, &m)
}

func (p *path) probeSucceeded() {
	p.release(nil, 1, 0)
	p.card.stats.Probes++
	p.answered()
	if p.crossing.isMutual() {
		p.setHealth(up)
	} else {
		p.awaitReply()
	}
}

func (p *path) tick(now instant, elapsed time.Duration) {
	p.checkReply(now)
	if p.idle() || p.justActive {
		p.justActive = false
		return
	}
	e := p.card.engine
	p.silence += elapsed
	if !p.stalled && p.silence >= e.stallTime {
		p.stalled = true
		// Probe the other paths now, so that a silent host takes one Timeout to detect, and not one for each path.
		p.link.probeOthers = p.link.probeOthers || p.health != down
	}
	if p.silence >= e.cfg.Timeout {
		p.fail(noAnswer, fmt.Errorf("nothing completed for %v; check the link and the peer, or raise TransportConfig.Timeout: %w",
			e.cfg.Timeout, os.ErrDeadlineExceeded), now)
	}
	if p.stalled && p.health == down {
		p.silentAt = now
	}
	if p.stalled && p.requests > 0 {
		p.card.stalledPaths++
	}
}
