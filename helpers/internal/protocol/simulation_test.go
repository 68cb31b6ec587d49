package protocol

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first seed of TestSimulation")
	soak      = flag.Duration("soak", 0, "keep TestSimulation going for so long, with further seeds")
)

// The times that docs/transfers.md promises.
const (
	closeBound  = confirmTime + fenceInterval + 4*simTick
	frozenBound = 2*simTimeout + 2*time.Second
	atOnce      = 10 * time.Millisecond
)

// TestSimulation holds the guarantees of docs/transfers.md. Three hosts write, notify, lend, close
// and register at random, while the network loses, repeats and reorders, and hosts freeze, are cut
// off and crash. Every fourth run is healthy, and must need no fence.
func TestSimulation(t *testing.T) {
	counts := map[string]int{}
	seeds := uint64(400)
	if testing.Short() {
		seeds /= 10
	}
	seed := *firstSeed
	for until := time.Now().Add(*soak); seed < *firstSeed+seeds || time.Now().Before(until); seed++ {
		require.NoError(t, simulate(seed, counts), "seed %d", seed)
	}
	t.Log(seed-*firstSeed, "seeds:", counts)
	for _, what := range []string{"successes", "failures", "fences", "losses", "late writes", "leases closed", "links closed", "regions revoked"} {
		require.Positive(t, counts[what], what)
	}
}

func simulate(seed uint64, counts map[string]int) error {
	w := &world{dice: rand.New(rand.NewPCG(seed, 1)), counts: counts}
	healthy, fences := seed%4 == 0, counts["fences"]
	w.faulty = seed%4 >= 2
	w.refuses = seed%8 == 7
	for range 3 {
		w.newHost()
	}
	for range 200 {
		w.act(healthy)
		if !healthy && w.oneIn(12) {
			w.disturb()
		}
		w.runFor(w.upTo(time.Millisecond << w.dice.IntN(10)))
		w.checkWatchers()
	}

	w.faulty = false
	w.refuses = false
	for _, h := range w.hosts {
		h.cut = false
		h.thaw()
	}
	w.runFor(3 * frozenBound)
	w.audit(healthy)
	w.check(!healthy || counts["fences"] == fences, "a healthy job fenced")
	return w.failure
}

// act has some process make a call.
func (w *world) act(healthy bool) {
	if len(w.ends) < 3 || w.oneIn(25) {
		if a, b := w.hosts[w.dice.IntN(3)], w.hosts[w.dice.IntN(3)]; !b.frozen && !b.crashed {
			w.connect(a, b)
		}
		return
	}
	e := w.ends[len(w.ends)-1-w.dice.IntN(min(len(w.ends), 8))]
	if e.at.frozen || e.closingAt != 0 {
		return
	}
	finished := e.peer.Link != nil // before that, a close waits in vain
	e.at.do(func() {
		switch roll := w.dice.IntN(100); {
		case roll < 50:
			e.startWrite()
		case roll < 62:
			e.leases = append(e.leases, &lease{number: e.NewLease()})
		case roll < 72 && len(e.leases) > 0 && (finished || !healthy):
			e.closeLease(e.leases[w.dice.IntN(len(e.leases))])
		case roll < 78 && len(e.writes) > 0:
			e.writes[w.dice.IntN(len(e.writes))].Fail(context.Canceled)
		case roll < 90:
			e.tags = 0
		case roll < 94 && e.watchedSince == 0 && !e.heardClose:
			e.watchedSince = w.now + 1
		case roll < 97 && (finished || !healthy):
			e.close(healthy)
		case !healthy || !slices.ContainsFunc(e.at.ends, func(e *end) bool { return e.peer.Link == nil }):
			e.at.registerAgain()
		}
	})
}

func (w *world) disturb() {
	h := w.hosts[w.dice.IntN(3)]
	lasts := w.upTo(time.Millisecond << (5 + w.dice.IntN(9)))
	switch roll := w.dice.IntN(40); {
	case roll == 0:
		h.crashed = true
	case roll < 20:
		h.freeze()
		w.after(lasts, h.thaw)
	default:
		h.cut = true
		w.after(lasts, func() { h.cut = false })
	}
}

func (e *end) startWrite() {
	w := &write{from: e, queued: e.dice.IntN(4), started: e.step()}
	w.Caller = w
	e.world.writes = append(e.world.writes, w)
	if w.queued == 0 || e.oneIn(2) {
		w.tag = uint64(len(e.world.writes))
	}
	if leases := e.peer.leases; w.queued > 0 { // the record may be stale
		w.Region = max(e.to.openRegion-uint64(e.dice.IntN(6)/5), 1)
		if len(leases) > 0 && e.oneIn(2) {
			w.lease = leases[len(leases)-1-e.dice.IntN(min(len(leases), 3))]
			w.Lease = w.lease.number
		}
	}
	w.err = e.Begin(&w.Call)
	if w.err != nil {
		w.finish()
		return
	}
	e.writes = append(e.writes, w)
	e.Changed()
	w.proceed()
}

// inTime returns the function that checks that a close has taken no longer than promised.
func (e *end) inTime(what string, bound time.Duration) func(error) {
	start, finished := e.now, false
	e.after(bound, func() { e.check(finished || !e.at.ranSince(start), "%s took over %v", what, bound) })
	return func(err error) {
		e.check(!finished, "%s ended twice", what)
		e.check(err == nil || errors.Is(err, errCommand), "%s: %v", what, err)
		finished = true
	}
}

func (e *end) closeLease(l *lease) {
	if l.closing {
		return
	}
	l.closing = true
	finished := e.inTime("closing a lease", closeBound)
	e.CloseLease(l.number, func(err error) {
		finished(err)
		l.closed = l.closed || err == nil
		e.counts["leases closed"]++
	})
}

func (e *end) close(healthy bool) {
	e.closingAt = e.now + 1
	e.watchedSince = 0
	finished := e.inTime("closing a link", closeBound+2500*time.Millisecond) // its own requests end first
	e.Close(func(err error) {
		finished(err)
		e.closeDone = true
		e.safe = err == nil
		e.counts["links closed"]++
	})
	if peer := e.peer; healthy {
		e.after(2*atOnce, func() { e.check(peer.heardClose || peer.closingAt != 0, "a peer's close was not noticed at once") })
	}
}

// registerAgain closes h's region, and registers the same memory under the same keys.
func (h *simHost) registerAgain() {
	closed := h.openRegion
	h.openRegion++
	h.revoking++
	h.CloseRegion(closed)
	h.RevokeRegions([]uint64{closed}, func(err error) {
		h.revoking--
		h.revoked[closed] = err == nil
		h.counts["regions revoked"]++
	})
}

func (w *world) checkWatchers() {
	for _, e := range w.ends {
		if since := max(e.watchedSince, e.to.frozenAt); e.watchedSince != 0 && e.to.frozen && e.at.ranSince(since) {
			w.check(w.now-since <= frozenBound, "a frozen peer has not been reported for %v", w.now-since)
		}
	}
}

// audit runs long after the last fault.
func (w *world) audit(healthy bool) {
	for _, e := range w.ends {
		if e.at.crashed {
			continue
		}
		w.check(len(e.writes) == 0, "a call never ended")
		w.check(e.at.revoking == 0, "a revocation never ended")
		w.check(e.closingAt == 0 || e.closeDone && e.Over(), "a close never ended")
		w.check(e.watchedSince == 0 || e.peer.closingAt == 0 && !e.to.crashed, "a peer that went was never reported")
		w.check(e.to.crashed || !e.NeedsTick(), "a link that is idle still needs its timer")
	}
	for _, call := range w.writes {
		receiver := call.from.peer
		isOpen := !receiver.at.crashed && receiver.closingAt == 0
		w.check(!call.sent || call.arrivals == 1 || !isOpen, "a notice that was reported as sent was dropped")
		expected := call.err == nil || slices.ContainsFunc([]error{context.Canceled, ErrRevoked, ErrPeerClosed, ErrLinkClosed, syscall.ENOBUFS},
			func(err error) bool { return errors.Is(call.err, err) })
		w.check(expected || !healthy, "a healthy call failed: %v", call.err)
	}
	w.checkRecovery()
}

// checkRecovery has each open link write again.
func (w *world) checkRecovery() {
	var calls []*write
	for _, e := range w.ends {
		if e.at.crashed || e.to.crashed || e.closingAt != 0 || e.peer.closingAt != 0 {
			continue
		}
		call := &write{from: e, queued: 2, started: w.step()}
		call.Caller = call
		call.Region = e.to.openRegion
		calls = append(calls, call)
		e.at.do(func() {
			w.check(e.Begin(&call.Call) == nil, "an open link refused a call")
			e.writes = append(e.writes, call)
			e.Changed()
		})
	}
	w.runFor(frozenBound)
	for _, call := range calls {
		w.check(call.done != 0 && call.err == nil, "a link did not recover: %v", call.err)
	}
}

func TestACardThatFailsWithAMessageInItEndsTheLink(t *testing.T) {
	w := &world{dice: rand.New(rand.NewPCG(1, 1)), counts: map[string]int{}}
	w.connect(w.newHost(), w.newHost())
	w.runFor(time.Second)
	sender, receiver := w.ends[0], w.ends[1]
	sender.swallows = true
	receiver.watchedSince = w.now
	call := &write{from: sender, tag: 1}
	call.Caller = call
	w.writes = append(w.writes, call)
	sender.at.do(func() {
		require.NoError(t, sender.Begin(&call.Call))
		call.proceed()
	})

	w.runFor(frozenBound)

	require.NoError(t, w.failure)
	require.True(t, call.sent)
	require.ErrorIs(t, receiver.reason, errMessageLost)
	require.ErrorIs(t, sender.reason, ErrPeerClosed)
}

func TestRevokedRegionsMergeWithThoseThatNoPeerHad(t *testing.T) {
	h := NewHost(nil, simTimeout, nil)
	for number := uint64(2); number < 1000; number += 2 { // region 1 stays open
		h.CloseRegion(number)
		h.RevokeRegions([]uint64{number}, func(err error) { require.NoError(t, err) })
		h.CloseRegion(number + 1)
	}
	require.Equal(t, ranges{{First: 2, Last: 998}}, h.revokedRegions)
}

func TestRangesAgreeWithAMap(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		var set ranges
		model := map[uint64]bool{}
		for range 20 {
			first := dice.Uint64N(60)
			r := wire.Range{First: first, Last: first + dice.Uint64N(4) - min(first, 1)}
			set.add(r)
			for n := max(r.First, 1); n <= r.Last; n++ {
				model[n] = true
			}
		}
		runs := 0
		for n := range uint64(70) {
			require.Equal(t, model[n], set.contains(n), n)
			if model[n] && !model[n-1] {
				runs++
			}
		}
		require.Len(t, set, runs)
	}
}
