package engine

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/efa-go/verbs/helpers/internal/protocol"
)

// never is later than any instant.
const never = instant(math.MaxInt64)

// usable returns the paired paths, and the crossings too while all of those are down.
func (l *Link) usable() []*path {
	if l.pairedDown == l.paired {
		return l.paths
	}
	return l.paths[:l.paired]
}

// watched reports whether a blocked Wait, or a caller of Done, needs to learn that the peer is gone.
func (l *Link) watched() bool { return l.mailbox.waiting > 0 || l.watchedSince != 0 && l.err == nil }

// needsPaths reports whether anything waits for a path to work.
func (l *Link) needsPaths() bool { return l.live > 0 || l.watched() || l.protocol.Sending() }

// expectAnswer is for the start of a call that needs the peer. Paths that were down before it get another try.
func (l *Link) expectAnswer() {
	l.lastStart = l.engine.now()
	if l.notUp > 0 {
		l.probeUnhealthy(l.lastStart, true)
	}
}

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
		l.allDownSince = 0
		p.failedAt = 0
		// A paired path that is back takes the crossings out of use. A transfer that has
		// failed on every paired path is then left with none.
		if was == down && p.crossing == nil && len(l.paths) > l.paired {
			l.checkTransfers = true
		}
	}
	l.pace.stale = true
	l.markChanged()
}

// handleFailures adds crossings if they are needed, cancels the transfers that have no path
// left, and probes for paths that work.
func (l *Link) handleFailures() {
	probeOthers, checkTransfers := l.probeOthers, l.checkTransfers
	l.probeOthers = false
	l.checkTransfers = false
	if !l.needsPaths() {
		return
	}
	// A refusal comes from the peer's device, and another pair of cards would get it too.
	if !l.crossed && l.pairedDown == l.paired && slices.ContainsFunc(l.paths[:l.paired], (*path).mayBeCardFault) {
		l.addCrossings()
	}
	if checkTransfers {
		l.cancelStranded()
	}
	if !l.needsPaths() {
		return
	}
	for _, p := range l.usable() {
		if probeOthers && p.health == up && p.idle() {
			p.probe()
		}
	}
	l.probeUnhealthy(l.engine.now(), l.live > 0 || l.closed)
}

// cancelStranded cancels the transfers that have no path left.
func (l *Link) cancelStranded() {
	paths := l.usable()
	var suspects []*Transfer
	if slices.ContainsFunc(paths, (*path).servesAll) { // so only a transfer that avoids it may be stranded
		suspects = slices.Collect(maps.Keys(l.failing))
	} else {
		for _, call := range l.protocol.Calls() {
			suspects = append(suspects, call.Caller.(*Transfer))
		}
	}
	var failure error
	for _, t := range suspects {
		if t.err == nil && !slices.ContainsFunc(paths, t.mayYetUse) {
			if failure == nil {
				failure = l.failure()
			}
			t.Fail(failure)
		}
	}
	if !slices.ContainsFunc(paths, func(p *path) bool { return p.health != down || p.failedAt < l.lastStart }) {
		l.protocol.Unreachable()
	}
}

// probeUnhealthy probes each path that is not up, once its nextProbe has come. If a call waits
// and no path is up, a path whose last known failure is older than the latest call is probed at once.
func (l *Link) probeUnhealthy(now instant, callWaits bool) {
	paths := l.usable()
	urgent := callWaits && !slices.ContainsFunc(paths, func(p *path) bool { return p.health == up })
	for _, p := range paths {
		if p.health != up && !p.resultPending() && (now >= p.nextProbe || urgent && p.failedAt < l.lastStart) {
			p.probe()
		}
	}
}

// failure says why no path is left. It matches ErrPeerGone only if every paired path is
// down, and at least one for a reason that suggests it.
func (l *Link) failure() error {
	failed := slices.DeleteFunc(slices.Clone(l.paths[:l.paired]), func(p *path) bool { return p.err == nil })
	remote := slices.IndexFunc(failed, func(p *path) bool { return p.class != localFault && p.class != noTarget })
	first := failed[max(remote, 0)]
	if remote >= 0 && l.pairedDown == l.paired {
		return fmt.Errorf("every path failed (%d), so %w; first %v: %w", len(failed), ErrPeerGone, first, first.err)
	}
	return fmt.Errorf("every path failed (%d); first %v: %w", len(failed), first, first.err)
}

func (l *Link) tick(now instant, elapsed time.Duration) {
	if l.busyPaths > 0 || l.notUp > 0 {
		for _, p := range l.paths {
			p.tick(now, elapsed)
		}
	}
	if l.notUp > 0 && l.needsPaths() {
		l.probeUnhealthy(now, l.live > 0)
	}
	l.markChanged()
	mute := !slices.ContainsFunc(l.usable(), (*path).canSend)
	l.protocol.Tick(elapsed, l.watched(), mute || l.reporting > 0)
	if l.watched() && l.pairedDown == l.paired && l.reporting == 0 {
		l.checkGone(now)
	}
}

// checkGone fails the waits, and closes Done, if every path was down and has failed again
// after a pause. The pause lets a notice arrive that the peer sent just before it died.
func (l *Link) checkGone(now instant) {
	if !l.crossed && slices.ContainsFunc(l.paths, (*path).mayBeCardFault) {
		l.addCrossings() // the paths went down while nothing needed them
	}
	confirmed := never // every path has been seen broken at or after this time
	for _, p := range l.paths {
		if p.health != down {
			return
		}
		confirmed = min(confirmed, max(p.failedAt, p.silentAt))
	}
	if l.allDownSince == 0 {
		l.allDownSince = now
	}
	by := confirmed - protocol.LastWordsTime
	if by < l.allDownSince {
		return
	}
	err := l.failure()
	doneWaits := l.err == nil && l.watchedSince != 0 && l.watchedSince <= by
	switch {
	case !errors.Is(err, ErrPeerGone):
		l.mailbox.failWaiters(err, by)
	case l.mailbox.waitsSince(by) || doneWaits:
		l.reportGone(err, by)
	}
}
