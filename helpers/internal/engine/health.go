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

// usable returns the paths to consider: the crossings count only while all others are down.
func (l *Link) usable() []*path {
	if l.usualDown == l.usual {
		return l.paths
	}
	return l.paths[:l.usual]
}

// watched reports whether somebody waits to hear that the peer is gone.
func (l *Link) watched() bool { return l.mailbox.waiting > 0 || l.watchedSince != 0 && l.err == nil }

func (l *Link) healthChanged(p *path, was health) {
	count := func(h health, by int) {
		if h != up {
			l.notUp += by
		}
		if h == down && p.crossing == nil {
			l.usualDown += by
		}
	}
	count(was, -1)
	count(p.health, 1)
	if p.health == down {
		l.probeOthers = true
	} else {
		l.lostAt, p.failedAt = 0, 0
		// A usual path that is back takes the crossings out of use. A transfer that has
		// failed on every usual path is then left with none.
		l.troubled = l.troubled || was == down && p.crossing == nil && len(l.paths) > l.usual
	}
	l.markChanged()
}

// recover follows a failure: it looks for paths that work, and ends the transfers that have none left.
func (l *Link) recover() {
	probeOthers, troubled := l.probeOthers, l.troubled
	l.probeOthers, l.troubled = false, false
	if l.live == 0 && !l.watched() {
		return
	}
	// A refusal comes from the peer's device, and another pair of cards would get it too.
	if !l.crossed && l.usualDown == l.usual && slices.ContainsFunc(l.paths[:l.usual], func(p *path) bool { return p.class != refused }) {
		l.cross()
	}
	for i := len(l.transfers) - 1; i >= 0 && troubled; i-- { // one that ends leaves the list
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

// probeUnhealthy probes each path that is not up, if its time has come. With no path up,
// that is at once for a transfer that has not seen it fail.
func (l *Link) probeUnhealthy(now instant) {
	paths := l.usable()
	urgent := l.live > 0 && !slices.ContainsFunc(paths, func(p *path) bool { return p.health == up })
	for _, p := range paths {
		if p.health != up && !p.inQuestion() && (now >= p.nextProbe || urgent && p.failedAt < l.lastStart) {
			p.probe()
		}
	}
}

// failure says why no path is left. It blames the peer only if no path works, and not
// all for faults of this host.
func (l *Link) failure() error {
	failed := slices.DeleteFunc(slices.Clone(l.paths[:l.usual]), func(p *path) bool { return p.err == nil })
	remote := slices.IndexFunc(failed, func(p *path) bool { return p.class != localFault })
	first := failed[max(remote, 0)]
	if remote >= 0 && l.usualDown == l.usual && !l.loopback {
		return fmt.Errorf("every path failed (%d), so %w; first %v: %w", len(failed), ErrPeerGone, first, first.err)
	}
	return fmt.Errorf("every path failed (%d); first %v: %w", len(failed), first, first.err)
}

func (l *Link) tick(now instant, elapsed time.Duration) {
	if l.busyPaths > 0 || l.notUp > 0 {
		for _, p := range l.paths {
			p.tick(now, elapsed)
		}
		l.troubled = l.troubled || l.notUp > 0
		l.markChanged()
	}
	if l.flow.owed && now >= l.flow.retryAt {
		l.announceRoom()
	}
	if !l.watched() {
		return
	}
	if l.sinceProbe += elapsed; l.sinceProbe >= probeInterval {
		l.sinceProbe = 0
		paths := l.usable()
		if p := l.rotate(paths); p.health == up && p.idle() {
			p.probe()
		}
	}
	if l.usualDown == l.usual && !l.probeOthers {
		l.checkGone(now)
	}
}

// checkGone ends the waits that have seen every path fail twice. The pause between the
// two lets a notice through that the peer sent just before it went.
func (l *Link) checkGone(now instant) {
	const pause = probeInterval / 2
	confirmed := instant(math.MaxInt64) // no path worked this late
	for _, p := range l.paths {
		if p.health != down {
			return
		}
		confirmed = min(confirmed, max(p.failedAt, p.silentAt))
	}
	if l.lostAt == 0 {
		l.lostAt = now
	}
	if confirmed < l.lostAt+pause {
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
