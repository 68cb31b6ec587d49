package perf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/size"
)

// lead measures one size. Unchecked, that is one step that lasts for the duration, after
// a single message that pays for setting up the path. Checked, it is a step for each
// queueful.
func (s *session) lead(ctx context.Context, length size.Bytes) (Result, error) {
	r := Result{Size: length}
	stepTime := time.Duration(0)
	if !s.plan.Verify {
		if err := s.leadStep(ctx, &Result{Size: length}, 1, 0); err != nil {
			return r, err
		}
		s.takeLatencies()
		stepTime = s.plan.Duration
	}
	for start := time.Now(); r.Messages == 0 || time.Since(start) < s.plan.Duration; {
		if err := s.leadStep(ctx, &r, s.plan.Depth, stepTime); err != nil {
			return r, err
		}
	}
	r.MessagesPerSecond = float64(r.Messages) / r.Elapsed.Seconds()
	r.BytesPerSecond = r.MessagesPerSecond * float64(length)
	if s.plan.Test == PingPong {
		r.RoundTrip = s.takeLatencies().summary()
	}
	return r, s.send(message{Kind: kindResult, Result: r})
}

// leadStep adds the step's messages and its time to r.
func (s *session) leadStep(ctx context.Context, r *Result, depth int, length time.Duration) error {
	next := step{Size: r.Size, Seed: rand.Uint64()}
	if err := s.eachLane(func(l *lane) error { return l.begin(next) }); err != nil {
		return err
	}
	if _, err := s.call(ctx, message{Kind: kindBegin, Seed: next.Seed}, kindOK); err != nil {
		return err
	}
	before, start := s.posted(), time.Now()
	err := s.eachLane(func(l *lane) error {
		defer s.watch(l)()
		if l.Test == PingPong {
			return l.ping(ctx, start.Add(length))
		}
		return l.stream(ctx, depth, start.Add(length))
	})
	if err != nil {
		return err
	}
	r.Elapsed += time.Since(start)
	after := s.posted()
	for i := range after {
		r.Messages += after[i] - before[i]
	}
	if _, err := s.call(ctx, message{Kind: kindEnd, Posted: after}, kindOK); err != nil {
		return err
	}
	return s.eachLane((*lane).verify)
}

func (s *session) posted() []uint64 {
	counts := make([]uint64, len(s.lanes))
	for i, l := range s.lanes {
		counts[i] = l.posted
	}
	return counts
}

func (s *session) takeLatencies() latencies {
	all := latencies{}
	for _, l := range s.lanes {
		for d, n := range l.latency {
			all[d] += n
		}
		clear(l.latency)
	}
	return all
}

// watch fails the session if l completes nothing for the timeout, until stop is called.
// A deadline on each wait would cost more than the wait.
func (s *session) watch(l *lane) (stop func()) {
	const looks = 10
	done := make(chan struct{})
	go func() {
		ticks := time.Tick(s.timeout / looks)
		for seen, idle := l.polls.Load(), 0; idle < looks; idle++ {
			select {
			case <-done:
				return
			case <-ticks:
			}
			if now := l.polls.Load(); now != seen {
				seen, idle = now, -1
			}
		}
		s.fail(fmt.Errorf("%s: nothing completed for %v; check that the peer is running and that the security group "+
			"allows all traffic to and from itself, or raise --timeout", s.plan.Devices[l.index], s.timeout))
	}()
	return func() { close(done) }
}

// follow serves the steps of one size, and returns the leader's result.
func (s *session) follow(ctx context.Context, length size.Bytes) (Result, error) {
	for due := []kind{kindBegin}; ; due = []kind{kindBegin, kindResult} {
		m, err := s.expect(ctx, 0, due...)
		if err != nil {
			return Result{}, err
		}
		if m.Kind == kindResult {
			return m.Result, s.checkResult(m.Result, length)
		}
		if err := s.followStep(ctx, step{Size: length, Seed: m.Seed}); err != nil {
			return Result{}, err
		}
	}
}

func (s *session) checkResult(r Result, length size.Bytes) error {
	timed := r.RoundTrip != nil
	if r.Size != length || timed != (s.plan.Test == PingPong) || timed && len(r.RoundTrip.Histogram) > maxBuckets {
		return errors.New("the peer's result does not fit the settings that it agreed to")
	}
	return nil
}

func (s *session) followStep(ctx context.Context, next step) error {
	if err := s.eachLane(func(l *lane) error { return l.begin(next) }); err != nil {
		return err
	}
	totals, err := s.serveUntilEnd(ctx)
	if err != nil {
		return err
	}
	if len(totals) != len(s.lanes) {
		return fmt.Errorf("the peer sent %d counts for %d devices", len(totals), len(s.lanes))
	}
	err = s.eachLane(func(l *lane) error {
		defer s.watch(l)()
		return l.serve(ctx, totals[l.index])
	})
	if err != nil {
		return err
	}
	if err := s.eachLane((*lane).verify); err != nil {
		return err
	}
	return s.send(message{Kind: kindOK})
}

// serveUntilEnd lets the leader start, and returns how many messages it has posted on
// each lane. The last of them may not have been polled yet.
func (s *session) serveUntilEnd(ctx context.Context) ([]uint64, error) {
	serving, stop := context.WithCancel(ctx)
	served := make(chan error)
	go func() {
		served <- s.eachLane(func(l *lane) error {
			if err := l.serve(serving, math.MaxUint64); !errors.Is(err, context.Canceled) {
				return err
			}
			return nil
		})
	}()
	var end message
	err := s.send(message{Kind: kindOK})
	if err == nil {
		// A leader whose requests stall takes a timeout to notice, and knows more.
		end, err = s.expect(ctx, s.plan.Duration+s.timeout, kindEnd)
	}
	stop()
	return end.Posted, cmp.Or(<-served, err)
}
