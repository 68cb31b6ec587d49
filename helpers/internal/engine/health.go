package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"
)

// ErrPeerGone matches the errors that say that no path reaches the peer.
var ErrPeerGone = errors.New("efa: the peer is gone or out of reach")

// usable returns the paired paths, and the crossings too while all of those are down.
func (l *Link) usable() []*path {
	if l.pairedDown == l.paired {
		return l.paths
	}
	return l.paths[:l.paired]
}

// watched reports whether a blocked Wait, or a caller of Done, needs to learn that the peer is gone.
func (l *Link) watched() bool { return l.mailbox.waiting > 0 || l.watchedSince != 0 && l.err == nil }

func (l *Link) healthChanged(p *path, was health) {
	count := func(h health, by int) {
		if h != up {
			l.notUp += by
		}
		if h == down && p.crossing == nil {
			l.pairedDown += by
		}
	}
	count(was, -1)
	count(p.health, 1)
	if p.health == down {
		l.probeOthers = true
	} else {
		l.allDownSince, p.failedAt = 0, 0
		// A paired path that is back takes the crossings out of use. A transfer that has
		// failed on every paired path is then left with none.
		l.checkTransfers = l.checkTransfers || was == down && p.crossing == nil && len(l.paths) > l.paired
	}
	l.markChanged()
}

// handleFailures adds crossings if they are needed, cancels the transfers that have no path
// left, and probes for paths that work.
func (l *Link) handleFailures() {
	probeOthers, checkTransfers := l.probeOthers, l.checkTransfers
	l.probeOthers, l.checkTransfers = false, false
	if l.live == 0 && !l.watched() {
		return
	}
	// A refusal comes from the peer's device, and another pair of cards would get it too.
	if !l.crossed && l.pairedDown == l.paired && slices.ContainsFunc(l.paths[:l.paired], func(p *path) bool { return p.class != refused }) {
		l.addCrossings()
	}
	for i := len(l.transfers) - 1; i >= 0 && checkTransfers; i-- { // one that ends leaves the list
		if t := l.transfers[i]; t.err == nil && !slices.ContainsFunc(l.usable(), t.mayYetUse) {
			t.cancel(l.failure())
		}
	}
	if l.live == 0 && !l.watched() {
		return
	}
	for _, p := range l.usable() {
		if probeOthers && p.health == up && p.idle() {
			p.probe()
		}
	}
	l.probeUnhealthy(l.engine.now())
}

// probeUnhealthy probes each path that is not up, once its nextProbe has come. If no path is
// up, it does not wait to probe one that is not known to have failed since the latest
// transfer started.
func (l *Link) probeUnhealthy(now instant) {
	paths := l.usable()
	urgent := l.live > 0 && !slices.ContainsFunc(paths, func(p *path) bool { return p.health == up })
	for _, p := range paths {
		if p.health != up && !p.resultPending() && (now >= p.nextProbe || urgent && p.failedAt < l.lastStart) {
			p.probe()
		}
	}
}

// failure says why no path is left. It matches ErrPeerGone only if every paired path is
// down, and at least one for a reason other than a fault of this host.
func (l *Link) failure() error {
	failed := slices.DeleteFunc(slices.Clone(l.paths[:l.paired]), func(p *path) bool { return p.err == nil })
	remote := slices.IndexFunc(failed, func(p *path) bool { return p.class != localFault })
	first := failed[max(remote, 0)]
	if remote >= 0 && l.pairedDown == l.paired && !l.loopback {
		return fmt.Errorf("every path failed (%d), so %w; first %v: %w", len(failed), ErrPeerGone, first, first.err)
	}
	return fmt.Errorf("every path failed (%d); first %v: %w", len(failed), first, first.err)
}

func (l *Link) tick(now instant, elapsed time.Duration) {
	if l.busyPaths > 0 || l.notUp > 0 {
		for _, p := range l.paths {
			p.tick(now, elapsed)
		}
		l.checkTransfers = l.checkTransfers || l.notUp > 0
		l.markChanged()
	}
	if l.flow.mustResend && now >= l.flow.retryAt {
		l.sendMailboxState()
	}
	if !l.watched() {
		return
	}
	if l.sinceProbe += elapsed; l.sinceProbe >= probeInterval {
		l.sinceProbe = 0
		paths := l.usable()
		if p := l.nextOf(paths); p.health == up && p.idle() {
			p.probe()
		}
	}
	if l.pairedDown == l.paired && !l.probeOthers {
		l.checkGone(now)
	}
}

// checkGone fails the waits, and closes Done, if every path was down and has failed again
// after a pause. The pause lets a notice arrive that the peer sent just before it died.
func (l *Link) checkGone(now instant) {
	const pause = probeInterval / 2
	confirmed := instant(math.MaxInt64) // every path has been seen broken at or after this time
	for _, p := range l.paths {
		if p.health != down {
			return
		}
		confirmed = min(confirmed, max(p.failedAt, p.silentAt))
	}
	if l.allDownSince == 0 {
		l.allDownSince = now
	}
	if confirmed < l.allDownSince+pause {
		return
	}
	err := l.failure()
	failed := l.mailbox.failWaiters(err, confirmed-pause)
	if l.err == nil && errors.Is(err, ErrPeerGone) && (failed || l.watchedSince != 0 && l.watchedSince <= confirmed-pause) {
		l.end(err)
		l.engine.log(slog.LevelWarn, "efa: peer is gone", slog.String("peer", l.paths[0].peerGID().String()), slog.Any("error", err))
	}
}

// Done returns a channel that closes when l is closed or the peer is gone, and keeps l probing.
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
