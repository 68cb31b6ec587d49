package perf

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// pair is a device of this end and its counterpart at the other.
type pair struct {
	index int
	// ctx ends when the pair fails or the session ends.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// tellPeer sends the pair's failed message.
	tellPeer sync.Once
}

// pairCause is the cause of a pair's context that has ended before the session's.
type pairCause struct{ error }

// fail does nothing if the pair has failed or the session has ended.
func (p *pair) fail(err error) { p.cancel(pairCause{err}) }

func (p *pair) failure() error {
	cause, _ := errors.AsType[pairCause](context.Cause(p.ctx))
	return cause.error
}

// ErrStalled matches the failure of a pair on which nothing completes.
var ErrStalled = errors.New("nothing completed")

// watch fails f's pair if f completes nothing for the timeout, and otherwise tells the peer
// that it is busy, until stop is called. A deadline on each wait would cost more than the wait.
func (s *session) watch(f *flow) (stop func()) {
	const looks = 10
	done := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		ticks := time.Tick(s.timeout / looks)
		for seen, idle := f.polls.Load(), 0; idle < looks; idle++ {
			select {
			case <-done:
				return
			case <-ticks:
			}
			if now := f.polls.Load(); now != seen {
				seen, idle = now, -1
				s.sayBusy()
			}
		}
		f.pair.fail(fmt.Errorf("%w for %v; check that the peer is running and that the security group "+
			"allows all traffic to and from itself, or raise --timeout", ErrStalled, s.timeout))
	})
	return func() {
		close(done)
		watching.Wait()
	}
}

func (s *session) sayBusy() {
	if s.perPair {
		_ = s.send(message{Kind: kindBusy}) // the next message finds a peer that is silent
	}
}

// Failure is a pair that has failed. Either of its ends may be at fault.
type Failure struct {
	// Pair is the index in Plan.Devices and Plan.PeerDevices.
	Pair               int
	Device, PeerDevice string
	Err                error
}

// Ends names both devices.
func (f Failure) Ends() string { return f.Device + " with the peer's " + f.PeerDevice }

// PairsError is the error of a run in which some pairs have failed. It matches the error
// of each.
type PairsError struct {
	Failures []Failure
	// Pairs is how many the run had.
	Pairs int
}

// maxNamed is how many pairs an error's one line names.
const maxNamed = 4

func (e *PairsError) Error() string {
	first := e.Failures[0]
	if e.Pairs == 1 {
		return fmt.Sprintf("%s: %v", first.Ends(), first.Err)
	}
	var names []string
	for _, f := range e.Failures[:min(len(e.Failures), maxNamed)] {
		names = append(names, f.Ends())
	}
	if more := len(e.Failures) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	separator := ":"
	if slices.ContainsFunc(e.Failures, func(f Failure) bool { return f.Err.Error() != first.Err.Error() }) {
		separator = "; the first:"
	}
	return fmt.Sprintf("%d of %d pairs failed (%s)%s %v", len(e.Failures), e.Pairs, strings.Join(names, ", "), separator, first.Err)
}

func (e *PairsError) Unwrap() (errs []error) {
	for _, f := range e.Failures {
		errs = append(errs, f.Err)
	}
	return errs
}
