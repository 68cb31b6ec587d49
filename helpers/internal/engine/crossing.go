package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// replyTime is how long a peer may take to make an address handle and say so.
const replyTime = 2 * time.Second

var errNoReply = errors.New("the peer made no address handle for this pair of devices; it may have none left")

// crossing is the state of a path between cards that the handshake did not pair. RDMA
// needs an address handle at both ends, and a send needs none at its target, so each end
// uses the path's probes to say that it has made its handle.
type crossing struct {
	resolving bool    // our handle is being made
	mutual    bool    // the peer holds one too
	replyBy   instant // the deadline for the peer's CrossReply; zero if none is awaited
}

// isMutual reports whether the peer holds its handle. It does for a paired path, whose crossing is nil.
func (x *crossing) isMutual() bool { return x == nil || x.mutual }

func (x *crossing) kind() wire.Kind {
	if x.mutual {
		return wire.CrossReply
	}
	return wire.CrossRequest
}

// addCrossings gives each card a path to the next of the peer's devices that it is not paired with.
func (l *Link) addCrossings() {
	l.crossed = true
	remotes := len(l.peer.Cards)
	for _, paired := range l.paths[:min(l.paired, len(l.engine.cards))] {
		for step := 1; step < remotes; step++ {
			remote := (paired.remote + step) % remotes
			p := l.findPath(paired.card, remote)
			if p == nil {
				p = l.addCrossing(paired.card, remote)
			}
			if p.crossing != nil {
				break
			}
		}
	}
}

func (l *Link) findPath(c *card, remote int) *path {
	if i := slices.IndexFunc(l.paths, func(p *path) bool { return p.card == c && p.remote == remote }); i >= 0 {
		return l.paths[i]
	}
	return nil
}

func (l *Link) addCrossing(c *card, remote int) *path {
	p := l.addPath(c, remote)
	p.crossing = new(crossing)
	p.setHealth(suspect)
	return p
}

// resolve makes the address handle of a crossing, and then probes it.
func (p *path) resolve() {
	l, e := p.link, p.link.engine
	if p.crossing.resolving {
		return
	}
	p.crossing.resolving = true
	gid := p.peerGID()
	l.resolving++
	e.command(func() {
		ah, err := p.card.pd.CreateAH(gid)
		e.mu.Lock()
		defer e.unlock()
		p.resolved(ah, err)
	})
}

func (p *path) resolved(ah *efa.AH, err error) {
	p.crossing.resolving = false
	p.ah = ah
	p.link.resolving--
	p.link.markChanged()
	if err != nil {
		p.fail(localFault, err, p.link.engine.now())
	} else {
		p.probe()
	}
}

// receiveCrossing handles a message which says that a device of the peer holds an address handle for c.
func (l *Link) receiveCrossing(c *card, m *wire.Message) {
	remote := int(m.Card)
	p := l.findPath(c, remote)
	if p == nil && m.Kind == wire.CrossRequest && remote < len(l.peer.Cards) {
		p = l.addCrossing(c, remote)
	}
	if p == nil || p.crossing == nil {
		return
	}
	p.crossing.mutual = true
	p.crossing.replyBy = 0
	if m.Kind == wire.CrossRequest || p.health != up {
		p.probe()
	}
}

func (p *path) awaitReply() {
	e := p.link.engine
	p.crossing.replyBy = e.now() + min(replyTime, e.Timeout)
}

func (p *path) checkReply(now instant) {
	if x := p.crossing; x != nil && x.replyBy != 0 && now >= x.replyBy {
		x.replyBy = 0
		p.fail(refused, errNoReply, now)
	}
}

// resultPending reports whether a request, a probe or a crossing's setup is under way, whose
// result will tell if p works.
func (p *path) resultPending() bool {
	return !p.idle() || p.probeWanted || p.crossing != nil && (p.crossing.resolving || p.crossing.replyBy != 0)
}
