package engine

import (
	"errors"
	"log/slog"

	"github.com/efa-go/verbs/helpers/internal/fifo"
	"github.com/efa-go/verbs/helpers/internal/protocol"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// Link holds the paths to one peer, the transfers on them, and the peer's notices.
type Link struct {
	engine            *Engine
	protocol          *protocol.Link
	inbound, outbound wire.LinkID
	peer              wire.Address

	// paths has the paired paths, and then the crossings. The four counts are of paths.
	paths      []*path
	paired     int
	pairedDown int
	notUp      int
	busyPaths  int  // with a request, a message or a probe in flight
	crossed    bool // addCrossings has run
	nextPath   uint // the round robin's position, for chunks
	messagesAt int  // the path that messages prefer
	pace       linkPace

	chunkQueue fifo.List[Transfer]    // the transfers that wait for room to post their chunks
	unfinished int                    // transfers that are not done
	live       int                    // how many of them have not been aborted
	failing    map[*Transfer]struct{} // those of them that avoid a path
	lastStart  instant                // of a transfer, or of anything else that needs the peer

	mailbox mailbox
	leases  map[*Lease]struct{}

	isChanged, isActive bool // in Engine.changed, and in Engine.active
	checkTransfers      bool // a transfer may have lost its last path
	probeOthers         bool // a path has just failed or stalled, so the idle ones need a probe

	watchedSince instant // when Done was first called
	checkedAt    instant // by checkLinkIsKnown
	allDownSince instant // zero unless every path is down
	reporting    int     // reports of a peer that is gone, which wait for their fence
	peerClosed   error   // the report that the link has ended for good
	done         chan struct{}
	err          error // why done is closed

	closer
}

func newLink(e *Engine, peer wire.Address) *Link {
	l := &Link{engine: e, peer: peer, paired: max(len(e.cards), len(peer.Cards)), checkedAt: e.now()}
	l.leases = map[*Lease]struct{}{}
	l.failing = map[*Transfer]struct{}{}
	l.done = make(chan struct{})
	l.safe = make(chan struct{})
	l.released = make(chan struct{})
	return l
}

func (l *Link) addPath(c *card, remote int) *path {
	p := &path{pace: pathPace{speed: 1}, link: l, index: len(l.paths), card: c, remote: remote}
	l.paths = append(l.paths, p)
	l.pace.stale = true
	return p
}

// Peer returns the address that l was made for.
func (l *Link) Peer() *wire.Address { return &l.peer }

// Outbound is the Link in the records of the peer's leases.
func (l *Link) Outbound() wire.LinkID { return l.outbound }

// markChanged has advance run before the lock is released.
func (l *Link) markChanged() {
	if !l.isChanged {
		l.isChanged = true
		l.engine.changed = append(l.engine.changed, l)
	}
}

// activate has the timer check l for as long as needsTimer holds.
func (l *Link) activate() {
	if e := l.engine; !l.isActive {
		l.isActive = true
		e.active = append(e.active, l)
		e.startTimer()
	}
}

func (l *Link) needsTimer() bool {
	return !l.protocol.Over() && (l.busyPaths > 0 || l.watched() || l.protocol.NeedsTick()) || l.unfinished > 0
}

// advance handles l's failures, and posts what its paths have room for.
func (l *Link) advance() {
	if l.checkTransfers || l.probeOthers {
		l.handleFailures()
	}
	l.postMessages()
	l.postQueued()
	if l.closed {
		l.continueClose()
	}
}

// Done returns a channel that closes when l is closed or the peer is gone, and has l watch the peer.
func (l *Link) Done() <-chan struct{} {
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	if l.watchedSince == 0 && l.err == nil {
		l.watchedSince = l.engine.now()
		l.activate()
	}
	return l.done
}

// Err says why Done is closed, or returns nil.
func (l *Link) Err() error {
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	return l.err
}

func (l *Link) end(err error) {
	if l.err == nil {
		l.err = err
		close(l.done)
	}
}

// afterLoss makes the memory safe from a peer that is gone. It then calls report with reason,
// or with why the memory is not safe.
func (l *Link) afterLoss(reason error, report func(error)) {
	l.reporting++
	l.protocol.Lose(func(err error) {
		if err == nil {
			l.endLeases()
		} else {
			reason = err
		}
		l.engine.afterFlush(func(err error) {
			l.reporting--
			if err != nil {
				reason = errors.Join(reason, err)
			}
			report(reason)
			l.markChanged()
		})
	})
}

// reportGone fails the waits that began by the given time, and closes Done.
func (l *Link) reportGone(reason error, by instant) {
	final := l.protocol.Stopped()
	l.afterLoss(reason, func(err error) {
		l.mailbox.failWaiters(err, by)
		if final {
			l.peerClosed = err
		}
		if l.err == nil && !errors.Is(reason, ErrPeerClosed) {
			l.engine.log(slog.LevelWarn, "efa: peer is gone", slog.String("peer", l.paths[0].peerGID().String()), slog.Any("error", err))
		}
		l.end(err)
	})
}

// driver is a Link as protocol.Driver.
type driver Link

func (d *driver) Changed() {
	l := (*Link)(d)
	l.markChanged()
	if l.protocol.NeedsTick() {
		l.activate()
	}
}

func (d *driver) Noticed(tag uint64) { d.mailbox.put(tag) }

func (d *driver) UnclaimedTags() int { return len(d.mailbox.unclaimed) }

func (d *driver) Written(cards wire.CardSet) { d.engine.gpus.written(cards) }

func (d *driver) Answered(remote int, flags wire.Flags) {
	for _, p := range d.paths {
		if p.remote == remote {
			p.targetAnswered(flags)
		}
	}
}

func (d *driver) Gone(reason error) { (*Link)(d).reportGone(reason, never) }
