package perf

import (
	"errors"
	"slices"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/size"
)

// OrderKind is what a Worker is told to do.
type OrderKind string

// The kinds, in the order of a run. Begin, Run and Finish make a step, and repeat.
const (
	// Open closes the worker's flows, and opens those of the order.
	Open OrderKind = "open"
	// Begin connects the flows if they are new, fills their buffers and starts the responders.
	Begin OrderKind = "begin"
	// Run posts requests, and waits until they have completed.
	Run OrderKind = "run"
	// Finish stops the responders once all has arrived, and compares the bytes.
	Finish OrderKind = "finish"
	// Collect reports what the requesters have measured since the last Collect.
	Collect OrderKind = "collect"
)

// FlowID names one end of one direction of a pair.
type FlowID int

func newFlowID(pair int, reverse bool, r role) FlowID {
	id := FlowID(pair)<<2 | FlowID(r)
	if reverse {
		id |= 2
	}
	return id
}

func (id FlowID) pair() int       { return int(id >> 2) }
func (id FlowID) reverse() bool   { return id&2 != 0 }
func (id FlowID) role() role      { return role(id & 1) }
func (id FlowID) partner() FlowID { return id ^ 1 }

// end is 0 at the end of the pair that posts the forward requests, and 1 at the other.
func (id FlowID) end() int { return int(id&1 ^ id>>1&1) }

// Order is a Driver's message to a Worker.
type Order struct {
	Kind OrderKind `json:"kind"`
	// Settings and Timeout are for Open, and Step for Begin.
	Settings Settings      `json:"settings,omitzero"`
	Timeout  time.Duration `json:"timeout_ns,omitzero"`
	Step     step          `json:"step,omitzero"`
	// Limit, if it is set, is when flows that are still working count as unfinished.
	Limit time.Duration `json:"limit_ns,omitzero"`
	// Latencies asks Collect for all round trips.
	Latencies bool        `json:"latencies,omitzero"`
	Flows     []FlowOrder `json:"flows"`

	// bounds are what an answer to Collect must keep to.
	bounds bounds
}

// FlowOrder is one flow's part of an Order.
type FlowOrder struct {
	ID FlowID `json:"id"`
	// Device is for Open, and is a position among the worker's.
	Device int `json:"device,omitzero"`
	// Peer is for the first Begin.
	Peer *Address `json:"peer,omitzero"`
	// Posted is for Finish and Collect, and is how many requests the flow has had.
	Posted uint64 `json:"posted,omitzero"`
	// Abandon has Finish only stop the flow, since its pair has failed.
	Abandon bool `json:"abandon,omitzero"`
}

// Reply answers an Order, with an entry for each of its flows.
type Reply struct {
	Flows []FlowReply `json:"flows"`
	// Elapsed adds up, for each step, the time of the slowest requester that finished it.
	Elapsed   time.Duration `json:"elapsed_ns,omitzero"`
	Latencies latencies     `json:"latencies,omitzero"`
}

// FlowReply is one flow's part of a Reply.
type FlowReply struct {
	Error *FlowError `json:"error,omitzero"`
	// Address answers Open, Posted answers Run, and Tally answers Collect.
	Address *Address `json:"address,omitzero"`
	Posted  uint64   `json:"posted,omitzero"`
	Tally   Tally    `json:"tally,omitzero"`
}

// Tally is what a requester has measured of one size.
type Tally struct {
	Messages uint64        `json:"messages"`
	Elapsed  time.Duration `json:"elapsed_ns"`
	// RoundTrip is for PingPong, and has no histogram.
	RoundTrip *RoundTrip `json:"round_trip,omitzero"`
}

var (
	// ErrStalled matches the failure of a pair on which nothing completes.
	ErrStalled = errors.New("nothing completed")
	// ErrUnfinished matches that of a pair which was still working when its time ran out.
	ErrUnfinished = errors.New("the round did not finish")
)

// FlowError is a flow's failure, in a form that can go to another rank.
type FlowError struct {
	Text       string `json:"text"`
	Stalled    bool   `json:"stalled,omitzero"`
	Unfinished bool   `json:"unfinished,omitzero"`
	// err is the error itself, within the process that met it.
	err error
}

func newFlowError(err error) *FlowError {
	if err == nil {
		return nil
	}
	return &FlowError{Text: err.Error(), Stalled: errors.Is(err, ErrStalled), Unfinished: errors.Is(err, ErrUnfinished), err: err}
}

// onlyWaited is true of a failure that may be no more than the effect of one at the other end.
func (e *FlowError) onlyWaited() bool { return e.Stalled || e.Unfinished }

// Accepts reports whether a Worker can have answered o with r.
func (o *Order) Accepts(r Reply) bool {
	if len(r.Flows) != len(o.Flows) {
		return false
	}
	if o.Kind != Collect {
		return true
	}
	var tallies []Tally
	for i, f := range r.Flows {
		if f.Tally.Messages > o.Flows[i].Posted || !o.bounds.allowTally(f.Tally) {
			return false
		}
		tallies = append(tallies, f.Tally)
	}
	return o.bounds.allowTotal(tallies, r.Elapsed) && (!o.Latencies || o.bounds.allowLatencies(tallies, r.Latencies))
}

// bounds hold another rank's figures to what this one has seen.
type bounds struct {
	test    Test
	length  size.Bytes
	longest time.Duration
}

// newBounds leaves room for the drift of the other rank's clock.
func newBounds(test Test, length size.Bytes, start time.Time) bounds {
	return bounds{test, length, time.Since(start)*11/10 + time.Second}
}

func (b bounds) allowTally(t Tally) bool {
	// These rates are far above those of any card.
	const maxMessageRate, maxByteRate = 1e9, 1e12
	if t.Messages == 0 || t.Elapsed <= 0 || t.Elapsed > b.longest || (t.RoundTrip != nil) != (b.test == PingPong) {
		return false
	}
	if r := t.RoundTrip; r != nil && (r.Histogram != nil || !slices.IsSorted([]time.Duration{1, r.Min, r.P50, r.P90, r.P99, r.P999, r.Max, t.Elapsed})) {
		return false
	}
	m := newMeasurement(b.length, t.Messages, t.Elapsed, nil)
	return m.MessagesPerSecond <= maxMessageRate && m.BytesPerSecond <= maxByteRate
}

func (b bounds) allowTotal(tallies []Tally, elapsed time.Duration) bool {
	return elapsed <= b.longest && !slices.ContainsFunc(tallies, func(t Tally) bool { return t.Elapsed > elapsed })
}

// allowLatencies requires one time for each round trip.
func (b bounds) allowLatencies(tallies []Tally, trips latencies) bool {
	var due float64 // which cannot overflow
	for _, t := range tallies {
		if b.test == PingPong {
			due += float64(t.Messages)
		}
	}
	for d, count := range trips {
		if d < 0 || d > b.longest || count == 0 {
			return false
		}
		due -= float64(count)
	}
	return due == 0
}
