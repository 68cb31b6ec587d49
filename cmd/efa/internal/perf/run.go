package perf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/efa-go/verbs/cmd/efa/internal/size"
)

// Observer is told of a run as it goes, on the goroutine that started it.
type Observer interface {
	Planned(Plan)
	Measured(Result)
}

// Quiet is an Observer that ignores all.
type Quiet struct{}

// Planned does nothing.
func (Quiet) Planned(Plan) {}

// Measured does nothing.
func (Quiet) Measured(Result) {}

// Local runs both ends in this process, and opens no socket. Each device's requests go to the
// next in the list, and those of the last to the first. A pair that fails drops out, the others
// finish, and the error is a [*PairsError]. If ctx ends, the error matches its cause.
func Local(ctx context.Context, c Config, o Observer) error {
	theirs := c.hello()
	theirs.Devices = slices.Concat(theirs.Devices[1:], theirs.Devices[:1])
	plan, err := c.agree(theirs)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	worker := NewWorker(c)
	d := plan.driver(c, func(pair int) [2]End { return [2]End{{0, pair}, {0, (pair + 1) % len(c.Devices)}} })
	d.Ask = func(ctx context.Context, _ int, order Order) (Reply, bool) {
		reply, err := worker.Do(ctx, order)
		if err != nil {
			stop(err)
		}
		return reply, err == nil
	}
	plan.drive(ctx, d, o, func(length size.Bytes, s Summary) { o.Measured(plan.result(length, s, 0)) })
	err = plan.outcome(context.Cause(ctx), d.failures(), func(f pairFailure) error { return f.Err.err })
	return joinErrors(err, worker.Close())
}

func (p *Plan) driver(c Config, ends func(pair int) [2]End) *Driver {
	d := &Driver{Settings: p.Settings, Timeout: c.Timeout, Latencies: true}
	for pair := range p.Devices {
		d.Pairs = append(d.Pairs, Pair{Ends: ends(pair)})
	}
	return d
}

// drive measures each size, for as long as a pair is left.
func (p *Plan) drive(ctx context.Context, d *Driver, o Observer, measured func(size.Bytes, Summary)) {
	d.Open(ctx)
	if d.livePairs() == 0 {
		return
	}
	o.Planned(*p)
	for _, length := range p.Sizes {
		summary := d.Measure(ctx, length)
		if len(summary.Flows) == 0 || ctx.Err() != nil {
			return
		}
		measured(length, summary)
	}
}

// result is the same at both ends. ownEnd is this one's place in each pair.
func (p *Plan) result(length size.Bytes, s Summary, ownEnd int) Result {
	r := Result{Size: length}
	var messages uint64
	for i, id := range s.Flows {
		tally := s.Tallies[i]
		pair := PairResult{Pair: id.pair(), From: p.Devices[id.pair()], To: p.PeerDevices[id.pair()], Reverse: id.reverse()}
		if id.end() != ownEnd {
			pair.From, pair.To = pair.To, pair.From
		}
		pair.Measurement = newMeasurement(length, tally.Messages, tally.Elapsed, nil)
		pair.RoundTrip = tally.RoundTrip
		r.Pairs = append(r.Pairs, pair)
		messages += tally.Messages
	}
	r.Measurement = newMeasurement(length, messages, s.Elapsed, s.Latencies)
	return r
}

// pairFailure is a failed pair, as it goes to the peer.
type pairFailure struct {
	Pair int       `json:"pair"`
	End  int       `json:"end"`
	Err  FlowError `json:"error"`
}

func (d *Driver) failures() (failed []pairFailure) {
	for i, p := range d.Pairs {
		if p.Err != nil {
			failed = append(failed, pairFailure{i, p.FailedAt, *p.Err})
		}
	}
	return failed
}

// outcome adds the pairs that have failed to the error that ended the run, if one did.
func (p *Plan) outcome(err error, failures []pairFailure, cause func(pairFailure) error) error {
	failed := &PairsError{Pairs: len(p.Devices)}
	for _, f := range failures {
		failed.Failures = append(failed.Failures, Failure{Pair: f.Pair, Device: p.Devices[f.Pair], PeerDevice: p.PeerDevices[f.Pair], Err: cause(f)})
	}
	switch {
	case len(failures) == 0:
		return err
	case err == nil:
		return failed
	}
	return fmt.Errorf("%w; before that, %w", err, failed)
}

// joinErrors keeps the type of an error that stands alone.
func joinErrors(first, second error) error {
	if first != nil && second != nil {
		return errors.Join(first, second)
	}
	return cmp.Or(first, second)
}
