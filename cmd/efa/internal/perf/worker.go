package perf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/crew"
)

// maxFlows is enough for both ends and both directions of every device.
const maxFlows = 4 * MaxDevices

// Worker runs the flows of one rank's devices, as a Driver tells it. It takes one order at a time.
type Worker struct {
	config Config
	flows  map[FlowID]*flow
	// due is the kind of order that the flows need next, unless it is Open.
	due     OrderKind
	elapsed time.Duration
}

// NewWorker uses c's devices and memory. The orders bring the settings.
func NewWorker(c Config) *Worker { return &Worker{config: c} }

// Do carries out o. A flow's failure is in the reply; the error is for an order that makes no sense.
func (w *Worker) Do(ctx context.Context, o Order) (Reply, error) {
	if o.Kind == Open {
		if err := cmp.Or(w.Close(), w.addFlows(o)); err != nil {
			return Reply{}, err
		}
	}
	if !w.fits(o) {
		return Reply{}, crew.ErrNonsense
	}
	if o.Limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, o.Limit, fmt.Errorf("%w in %v; raise --timeout, or lower --message-size", ErrUnfinished, o.Limit))
		defer cancel()
	}
	reply := Reply{Flows: make([]FlowReply, len(o.Flows))}
	switch o.Kind {
	case Open:
		w.each(o, &reply, w.open)
	case Begin:
		w.each(o, &reply, func(f *flow, fo FlowOrder, _ *FlowReply) error { return w.begin(f, fo, o.Step) })
	case Run:
		w.run(ctx, o, &reply)
	case Finish:
		w.each(o, &reply, func(f *flow, fo FlowOrder, _ *FlowReply) error { return w.finish(ctx, f, fo) })
	case Collect:
		w.collect(o, &reply)
	}
	w.due = map[OrderKind]OrderKind{Open: Begin, Begin: Run, Run: Finish, Finish: Begin, Collect: Begin}[o.Kind]
	return reply, nil
}

func (w *Worker) addFlows(o Order) error {
	w.flows = map[FlowID]*flow{}
	w.due = Open
	w.elapsed = 0
	if len(o.Flows) == 0 {
		return nil
	}
	if len(o.Flows) > maxFlows || !o.Settings.complete() || o.Timeout < time.Millisecond {
		return crew.ErrNonsense
	}
	w.config.Settings = o.Settings
	w.config.Timeout = o.Timeout
	for _, fo := range o.Flows {
		if fo.Device < 0 || fo.Device >= len(w.config.Devices) {
			return crew.ErrNonsense
		}
		w.flows[fo.ID] = newFlow(o.Settings, fo.ID)
	}
	return nil
}

// fits reports whether o comes in its turn, and names each flow once and only while it works.
func (w *Worker) fits(o Order) bool {
	seen := map[FlowID]bool{}
	for _, fo := range o.Flows {
		if f := w.flows[fo.ID]; f == nil || seen[fo.ID] || f.failed && !fo.Abandon {
			return false
		}
		seen[fo.ID] = true
	}
	if o.Kind == Begin && !slices.Contains(w.config.Sizes, o.Step.Size) {
		return false
	}
	return o.Kind == w.due || o.Kind == Collect && w.due == Begin
}

// each runs do on the flows of o side by side.
func (w *Worker) each(o Order, reply *Reply, do func(*flow, FlowOrder, *FlowReply) error) {
	var group sync.WaitGroup
	for i, fo := range o.Flows {
		f, answer := w.flows[fo.ID], &reply.Flows[i]
		if f.failed {
			continue
		}
		group.Go(func() {
			answer.Error = newFlowError(do(f, fo, answer))
			f.failed = answer.Error != nil
		})
	}
	group.Wait()
}

func (w *Worker) open(f *flow, fo FlowOrder, answer *FlowReply) (err error) {
	if err := f.check(w.config.Devices[fo.Device : fo.Device+1]); err != nil {
		return err
	}
	f.endpoint, err = w.config.openEndpoint(fo.Device, f.Settings, f.role)
	if err != nil {
		return err
	}
	answer.Address, err = f.address()
	return err
}

func (w *Worker) begin(f *flow, fo FlowOrder, s step) error {
	if err := f.stopResponding(); err != nil {
		return err
	}
	if f.step == (step{}) {
		if err := f.connect(fo.Peer); err != nil {
			return err
		}
	}
	if err := f.begin(s); err != nil {
		return err
	}
	if f.role == responder {
		ctx, cancel := context.WithCancel(context.Background())
		served := make(chan error, 1)
		go func() { served <- f.serve(ctx, math.MaxUint64) }()
		f.responding = func() error {
			cancel()
			return <-served
		}
	}
	return nil
}

// stopResponding returns the failure of f's responder, if one runs.
func (f *flow) stopResponding() error {
	if f.responding == nil {
		return nil
	}
	err := f.responding()
	f.responding = nil
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// run starts the requesters' clocks together, once each has paid for setting up its path.
func (w *Worker) run(ctx context.Context, o Order, reply *Reply) {
	eachRequester := func(do func(context.Context, *flow, *FlowReply) error) {
		w.each(o, reply, func(f *flow, _ FlowOrder, answer *FlowReply) error {
			if f.role != requester || f.step == (step{}) {
				return nil
			}
			return w.watch(ctx, f, func(ctx context.Context) error { return do(ctx, f, answer) })
		})
	}
	eachRequester(func(ctx context.Context, f *flow, _ *FlowReply) error { return f.warmUp(ctx) })

	var mu sync.Mutex
	var slowest time.Duration
	start := time.Now()
	eachRequester(func(ctx context.Context, f *flow, answer *FlowReply) error {
		err := f.request(ctx, start.Add(f.stepTime()))
		answer.Posted = f.posted
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			slowest = max(slowest, time.Since(start)-f.untimed)
		}
		return err
	})
	w.elapsed += slowest
}

func (w *Worker) finish(ctx context.Context, f *flow, fo FlowOrder) error {
	if err := f.stopResponding(); err != nil || fo.Abandon || f.step == (step{}) {
		return err
	}
	if f.role == responder { // the last messages may not have been polled yet
		if err := w.watch(ctx, f, func(ctx context.Context) error { return f.serve(ctx, fo.Posted) }); err != nil {
			return err
		}
	}
	if f.Verify && f.Op == Write && f.role == responder {
		if err := f.flushCard(ctx); err != nil {
			return err
		}
	}
	return f.verify()
}

func (w *Worker) collect(o Order, reply *Reply) {
	reply.Elapsed = w.elapsed
	w.elapsed = 0
	trips := latencies{}
	for i, fo := range o.Flows {
		f := w.flows[fo.ID]
		tally := Tally{Messages: f.messages, Elapsed: f.elapsed}
		if len(f.latency) > 0 {
			tally.RoundTrip = f.latency.summary()
			tally.RoundTrip.Histogram = nil
		}
		reply.Flows[i].Tally = tally
		trips.merge(f.latency)
		f.resetMeasurement()
	}
	if o.Latencies {
		reply.Latencies = trips
	}
}

// watch runs work, and ends it if f completes nothing for the timeout. A deadline on each wait
// would cost more than the wait.
func (w *Worker) watch(ctx context.Context, f *flow, work func(context.Context) error) error {
	const looks = 10
	timeout := w.config.Timeout
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		ticks, seen := time.Tick(timeout/looks), f.polls.Load()
		for idle := 0; idle < looks; idle++ {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			if now := f.polls.Load(); now != seen {
				seen = now
				idle = -1
			}
		}
		cancel(fmt.Errorf("%w for %v; check that the peer is running and that the security group "+
			"allows all traffic to and from itself, or raise --timeout", ErrStalled, timeout))
	}()
	err := work(ctx)
	if err != nil && errors.Is(err, ctx.Err()) {
		return context.Cause(ctx)
	}
	return err
}

// Close closes the flows.
func (w *Worker) Close() error {
	errs := make(chan error, len(w.flows))
	for _, f := range w.flows {
		go func() {
			_ = f.stopResponding() // nobody is left to hear of it
			errs <- f.close()
		}()
	}
	var all error
	for range w.flows {
		all = errors.Join(all, <-errs)
	}
	w.flows = nil
	return all
}
