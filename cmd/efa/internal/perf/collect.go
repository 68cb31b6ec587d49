package perf

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/size"
)

// ownResult sums up this end's live requesters. It also returns all their round trips.
func (s *session) ownResult(run *sizeRun) (Result, latencies, error) {
	r, trips := Result{Size: run.length}, latencies{}
	var messages uint64
	for _, f := range live(s.requesters) {
		m := newMeasurement(run.length, f.messages, f.elapsed, f.latency)
		if m.RoundTrip != nil {
			m.RoundTrip.Histogram = nil
		}
		from, to := s.ends(f.pair.index, !s.isClient)
		r.Pairs = append(r.Pairs, PairResult{Pair: f.pair.index, From: from, To: to, Reverse: !s.isClient, Measurement: m})
		messages += f.messages
		trips.merge(f.latency)
	}
	if messages == 0 {
		return r, nil, blamePeer("the peer has left nothing to measure")
	}
	r.Measurement = newMeasurement(run.length, messages, run.elapsed, trips)
	return r, trips, nil
}

// ends names the requester's device and the responder's, for one direction of a pair.
func (s *session) ends(pair int, reverse bool) (from, to string) {
	if s.isClient != reverse {
		return s.plan.Devices[pair], s.plan.PeerDevices[pair]
	}
	return s.plan.PeerDevices[pair], s.plan.Devices[pair]
}

// latenciesPerLine keeps a message within maxLine.
const latenciesPerLine = 1000

// sendReverse answers collect.
func (s *session) sendReverse(run *sizeRun) error {
	result, trips, err := s.ownResult(run)
	if err != nil {
		return err
	}
	for times := range slices.Chunk(slices.Collect(maps.Keys(trips)), latenciesPerLine) {
		part := latencies{}
		for _, d := range times {
			part[d] = trips[d]
		}
		if err := s.send(message{Kind: kindLatencies, Latencies: part}); err != nil {
			return err
		}
	}
	return s.send(message{Kind: kindResult, Result: result})
}

// addReverse asks the server what it has measured, and adds that to the client's own.
func (s *session) addReverse(run *sizeRun, own Result, trips latencies) (Result, error) {
	if err := s.send(message{Kind: kindCollect}); err != nil {
		return own, err
	}
	for {
		m, err := s.expect(s.ctx, 0, kindResult, kindLatencies)
		if err != nil {
			return own, err
		}
		if m.Kind == kindLatencies {
			if !s.possibleLatencies(m.Latencies, run) {
				return own, errImpossible
			}
			trips.merge(m.Latencies)
			continue
		}
		reverse := m.Result
		if err := s.checkResult(reverse, run, run.peerPosted); err != nil {
			return own, err
		}
		both := Result{
			Size: own.Size, Pairs: slices.Concat(own.Pairs, reverse.Pairs),
			Measurement: newMeasurement(own.Size, own.Messages+reverse.Messages, max(own.Elapsed, reverse.Elapsed), trips),
		}
		slices.SortStableFunc(both.Pairs, func(a, b PairResult) int { return cmp.Compare(a.Pair, b.Pair) })
		return both, s.checkResult(both, run, run.peerPosted+sum(s.posted()))
	}
}

// Rates far above those of any card, for one flow.
const (
	maxMessageRate = 1e9
	maxByteRate    = 1e12
)

var errImpossible = blamePeer("the peer sent a result that is impossible for this run; check that it is efa pingpong or efa bw")

// longest bounds any time that the peer can have measured, with room for its clock's drift.
func (run *sizeRun) longest() time.Duration { return time.Since(run.start)*11/10 + time.Second }

// checkResult holds a result of the peer's to what this end has seen. posted is the most
// messages that it can count.
func (s *session) checkResult(r Result, run *sizeRun, posted float64) error {
	ok := r.Size == run.length && float64(r.Messages) <= posted && r.Elapsed >= s.plan.stepTime() &&
		s.possible(r.Measurement, run, len(s.flows)) && (r.RoundTrip == nil || possibleHistogram(r.RoundTrip.Histogram, r.Messages))
	if !ok || (len(r.Pairs) > 0) != s.perPair {
		return errImpossible
	}
	var messages []uint64
	last := -1
	for _, p := range r.Pairs {
		if p.Pair < 0 || p.Pair >= len(s.pairs) || p.Reverse && !s.plan.Bidirectional {
			return errImpossible
		}
		order := 2 * p.Pair
		if p.Reverse {
			order++
		}
		from, to := s.ends(p.Pair, p.Reverse)
		if order <= last || p.From != from || p.To != to || !s.possible(p.Measurement, run, 1) {
			return errImpossible
		}
		last, messages = order, append(messages, p.Messages)
	}
	if s.perPair && sum(messages) != float64(r.Messages) {
		return errImpossible
	}
	return nil
}

func (s *session) possible(m Measurement, run *sizeRun, flows int) bool {
	if m.Messages == 0 || m.Elapsed <= 0 || m.Elapsed > run.longest() || (m.RoundTrip != nil) != (s.plan.Test == PingPong) {
		return false
	}
	if t := m.RoundTrip; t != nil && !slices.IsSorted([]time.Duration{0, t.Min, t.P50, t.P90, t.P99, t.P999, t.Max, m.Elapsed}) {
		return false
	}
	return possibleRates(m, run.length, float64(flows))
}

func possibleRates(m Measurement, length size.Bytes, flows float64) bool {
	want := newMeasurement(length, m.Messages, m.Elapsed, nil)
	near := func(a, b float64) bool { return math.Abs(a-b) <= b*1e-9 }
	return near(m.MessagesPerSecond, want.MessagesPerSecond) && m.MessagesPerSecond <= flows*maxMessageRate &&
		near(m.BytesPerSecond, want.BytesPerSecond) && m.BytesPerSecond <= flows*maxByteRate
}

func possibleHistogram(buckets []Bucket, messages uint64) bool {
	var counts []uint64
	var below time.Duration
	for _, b := range buckets {
		if b.Below <= below {
			return false
		}
		below, counts = b.Below, append(counts, b.Count)
	}
	return len(buckets) <= maxBuckets && sum(counts) == float64(messages)
}

func (s *session) possibleLatencies(trips latencies, run *sizeRun) bool {
	for d, count := range trips {
		if d < 0 || d > run.longest() || float64(count) > run.peerPosted {
			return false
		}
	}
	return s.plan.Test == PingPong
}
