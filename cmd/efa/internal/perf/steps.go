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

// sizeRun is what an end knows of the size that is being measured, beside what its
// requesters know.
type sizeRun struct {
	length size.Bytes
	start  time.Time
	// elapsed adds up, for each step, the time of the slowest requester that finished it.
	elapsed time.Duration
	// lost is the time spent waiting for pairs that then failed.
	lost time.Duration
	// peerPosted is how many requests the peer says that it has posted in the whole run.
	peerPosted float64
}

func (s *session) beginSize(length size.Bytes) *sizeRun {
	for _, f := range s.requesters {
		f.resetMeasurement()
	}
	return &sizeRun{length: length, start: time.Now()}
}

// driveSize is the client's part of one size. That is a warm-up and then one step that
// lasts for the duration, or else a checked step for each queueful.
func (s *session) driveSize(length size.Bytes) (Result, error) {
	run := s.beginSize(length)
	if s.plan.stepTime() > 0 {
		if err := s.driveStep(run, step{Size: length, WarmUp: true}); err != nil {
			return Result{}, err
		}
		run = s.beginSize(length)
	}
	for more := true; more; more = s.plan.stepTime() == 0 && time.Since(run.start)-run.lost < s.plan.Duration {
		if err := s.driveStep(run, step{Size: length, Seed: rand.Uint64()}); err != nil {
			return Result{}, err
		}
	}
	result, trips, err := s.ownResult(run)
	if err == nil && s.plan.Bidirectional {
		result, err = s.addReverse(run, result, trips)
	}
	if err != nil {
		return Result{}, err
	}
	return result, s.send(message{Kind: kindResult, Result: result})
}

func (s *session) driveStep(run *sizeRun, next step) error {
	if err := s.each(s.flows, func(f *flow) error { return f.begin(next) }); err != nil {
		return err
	}
	if _, err := s.call(s.ctx, message{Kind: kindBegin, Seed: next.Seed, WarmUp: next.WarmUp}, kindOK); err != nil {
		return err
	}
	return s.runStep(run, next, func() (message, error) {
		if err := s.send(message{Kind: kindEnd, Posted: s.posted()}); err != nil {
			return message{}, err
		}
		return s.expect(s.ctx, s.timeout, kindOK) // a server whose pair stalls takes a timeout to notice
	})
}

// serveSize is the server's part of one size. It returns the client's result.
func (s *session) serveSize(length size.Bytes) (Result, error) {
	run := s.beginSize(length)
	for due := []kind{kindBegin}; ; due = []kind{kindBegin, kindResult, kindCollect} {
		var stall time.Duration
		if s.plan.Bidirectional {
			stall = s.timeout // the client may be waiting for the last of our messages
		}
		m, err := s.expect(s.ctx, stall, due...)
		switch {
		case err != nil:
		case m.Kind == kindResult:
			return m.Result, s.checkResult(m.Result, run, run.peerPosted+sum(s.posted()))
		case m.Kind == kindCollect:
			err = s.sendReverse(run)
		default:
			if err = s.serveStep(run, step{Size: length, Seed: m.Seed, WarmUp: m.WarmUp}); m.WarmUp {
				run = s.beginSize(length)
			}
		}
		if err != nil {
			return Result{}, err
		}
	}
}

func (s *session) serveStep(run *sizeRun, next step) error {
	if err := s.each(s.flows, func(f *flow) error { return f.begin(next) }); err != nil {
		return err
	}
	if err := s.send(message{Kind: kindOK}); err != nil {
		return err
	}
	err := s.runStep(run, next, func() (message, error) {
		// A client whose requests stall takes a timeout to notice, and knows more.
		return s.expect(s.ctx, s.plan.Duration+s.timeout, kindEnd)
	})
	if err != nil {
		return err
	}
	return s.send(message{Kind: kindOK, Posted: s.posted()})
}

// runStep moves a step's messages, and checks them. It calls peerDone once this end's own
// requests have completed, for the message that says how many the peer has posted.
func (s *session) runStep(run *sizeRun, next step, peerDone func() (message, error)) error {
	stopResponding := s.startResponding()
	var end message
	err := s.request(run, next)
	if err == nil {
		end, err = peerDone()
	}
	if err := cmp.Or(err, stopResponding()); err != nil {
		return err
	}
	if len(end.Posted) != len(s.responders) {
		return fmt.Errorf("the peer sent %d counts, and %d were due", len(end.Posted), len(s.responders))
	}
	run.peerPosted = sum(end.Posted)
	return s.each(s.flows, func(f *flow) error {
		if f.role == responder { // the last messages may not have been polled yet
			stop := s.watch(f)
			err := f.serve(f.pair.ctx, end.Posted[f.pair.index])
			if stop(); err != nil {
				return err
			}
		}
		if f.checks() && f.Op == Write && f.role == responder {
			if err := f.flushCard(f.pair.ctx); err != nil {
				return err
			}
		}
		return f.verify()
	})
}

// request runs this end's requesters for one step.
func (s *session) request(run *sizeRun, next step) error {
	start, finished := time.Now(), make([]time.Duration, len(s.flows))
	deadline := start
	if !next.WarmUp {
		deadline = start.Add(s.plan.stepTime())
	}
	before := len(live(s.requesters))
	err := s.each(s.requesters, func(f *flow) error {
		defer s.watch(f)()
		err := f.request(f.pair.ctx, deadline)
		finished[f.index] = time.Since(start)
		return err
	})
	var slowest time.Duration
	left := live(s.requesters)
	for _, f := range left {
		slowest = max(slowest, finished[f.index])
	}
	if run.elapsed += slowest; len(left) < before {
		run.lost += time.Since(start) - slowest
	}
	return err
}

// startResponding runs this end's responders until stop is called.
func (s *session) startResponding() (stop func() error) {
	step, endStep := context.WithCancel(s.ctx)
	done := make(chan error)
	go func() {
		done <- s.each(s.responders, func(f *flow) error {
			ctx, cancel := context.WithCancel(f.pair.ctx)
			defer cancel()
			defer context.AfterFunc(step, cancel)()
			if err := f.serve(ctx, math.MaxUint64); !errors.Is(err, context.Canceled) {
				return err
			}
			return nil
		})
	}()
	return func() error {
		endStep()
		return <-done
	}
}

// posted returns how many requests each of this end's requesters has posted in the run.
func (s *session) posted() (counts []uint64) {
	for _, f := range s.requesters {
		counts = append(counts, f.posted)
	}
	return counts
}

// sum cannot overflow, whatever a peer sends.
func sum(counts []uint64) (total float64) {
	for _, count := range counts {
		total += float64(count)
	}
	return total
}
