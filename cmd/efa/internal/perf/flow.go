package perf

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efa"
)

const (
	// immediate has four different bytes, so that a wrong byte order shows.
	immediate = 0x0efa1234
	pollBatch = 64
)

// flow is this end of one direction of a pair. Its counts run on from step to step.
type flow struct {
	*endpoint
	Settings
	op   opTraits
	role role
	pair *pair
	// index is the flow's number at both ends. The reverse flows come after all the others.
	index int

	step    step
	posted  uint64
	arrived uint64
	// inFlight and postedRecvs count the requests and the receives not yet completed.
	inFlight, postedRecvs int
	// polls counts those that found something, for the watchdog.
	polls atomic.Uint64

	// What a requester has measured of the current size.
	messages uint64
	elapsed  time.Duration
	latency  latencies

	// These are a step's requests, one for each slot in use. A plain write or read needs
	// only its segment.
	segments []efa.Segment
	sends    []efa.SendWR
	recvs    []efa.RecvWR
	wcs      [pollBatch]efa.WC
}

func newFlow(s Settings, r role, p *pair, index int) *flow {
	return &flow{Settings: s, op: traits[s.Op], role: r, pair: p, index: index, latency: latencies{}}
}

// step is a stretch of traffic of one size. Between two, nothing is in flight.
type step struct {
	Size size.Bytes
	// Seed decides the bytes that are moved, when they are to be checked.
	Seed uint64
	// WarmUp is a single message that pays for setting up the path. It is neither
	// timed nor checked.
	WarmUp bool
}

// echoSlot is where the requester's echo lands. All other messages start at slot 0.
func (f *flow) echoSlot() int { return f.slots() - 1 }

func (f *flow) offset(slot int) int { return slot % f.slots() * int(f.largest()) }

// begin readies the flow for s: its requests, its bytes and its receives.
func (f *flow) begin(s step) error {
	if s.Size != f.step.Size {
		if err := f.buildRequests(int(s.Size)); err != nil {
			return err
		}
	}
	f.step = s
	if f.checks() && f.isSource() {
		if err := f.fill(); err != nil {
			return err
		}
	}
	return f.postRecvs()
}

func (f *flow) buildRequests(length int) error {
	farSlot, inSlot := 0, 0
	if f.echoes() && f.role == responder {
		farSlot = f.echoSlot()
	} else if f.echoes() {
		inSlot = f.echoSlot()
	}
	f.segments, f.sends, f.recvs = make([]efa.Segment, f.Depth), make([]efa.SendWR, f.Depth), make([]efa.RecvWR, f.receives)
	for i := range f.segments {
		f.segments[i] = efa.Segment{Local: f.offset(i), Remote: f.offset(farSlot + i), Len: length}
		if !f.op.arrives() {
			continue
		}
		if err := f.setRequest(&f.sends[i], uint64(i), f.segments[i]); err != nil {
			return err
		}
	}
	for i := range f.recvs {
		// A receive may outlast its step, so it has room for any size.
		room, err := f.mr.SGE(f.offset(inSlot+i), int(f.largest()))
		if err != nil {
			return err
		}
		f.recvs[i] = efa.Recv(uint64(i), room)
	}
	return nil
}

// setRequest makes wr a send, or a write with immediate.
func (f *flow) setRequest(wr *efa.SendWR, id uint64, s efa.Segment) error {
	local, localErr := f.mr.SGE(s.Local, s.Len)
	far, farErr := f.remote.Slice(s.Remote, s.Len)
	if f.op.isRDMA() {
		wr.SetWrite(id, f.dest, far, local)
	} else {
		wr.SetSend(id, f.dest, local)
	}
	if f.op.imm {
		*wr = wr.WithImm(immediate)
	}
	return cmp.Or(localErr, farErr)
}

// post posts the first n requests. They differ only in a checked step, whose first
// post has them all.
func (f *flow) post(n int) error {
	if n == 0 {
		return nil
	}
	f.posted, f.inFlight = f.posted+uint64(n), f.inFlight+n
	switch f.Op {
	case Write:
		return f.qp.PostWrites(0, f.dest, f.remote, f.mr, f.segments[:n])
	case Read:
		return f.qp.PostReads(0, f.dest, f.remote, f.mr, f.segments[:n])
	}
	return f.qp.PostSend(f.sends[:n]...)
}

// postRecvs replaces the receives that have completed.
func (f *flow) postRecvs() error {
	n := f.receives - f.postedRecvs
	if n == 0 {
		return nil
	}
	f.postedRecvs += n
	return f.qp.PostRecv(f.recvs[:n]...)
}

// complete waits for completions, and counts them.
func (f *flow) complete(ctx context.Context) error {
	n, err := f.cq.Wait(ctx, f.wcs[:])
	if err != nil {
		return err
	}
	f.polls.Add(1)
	for i := range n {
		wc := &f.wcs[i]
		if err := wc.Err(); err != nil {
			return err
		}
		if !wc.IsRecv() {
			f.inFlight--
			continue
		}
		f.arrived, f.postedRecvs = f.arrived+1, f.postedRecvs-1
		if err := f.checkArrival(wc); err != nil {
			return err
		}
	}
	return nil
}

func (f *flow) checkArrival(wc *efa.WC) error {
	if size.Bytes(wc.ByteLen) != f.step.Size {
		return corrupt("a message of %v arrived with %v", f.step.Size, size.Bytes(wc.ByteLen))
	}
	if f.op.imm && wc.Imm != immediate {
		return corrupt("the immediate %#x arrived as %#x", immediate, wc.Imm)
	}
	return nil
}

// request runs the requester's part of the current step, and adds it to the measurement.
func (f *flow) request(ctx context.Context, deadline time.Time) (err error) {
	before, start := f.posted, time.Now()
	switch {
	case f.Test == PingPong:
		err = f.ping(ctx, deadline)
	case f.step.WarmUp:
		err = f.stream(ctx, 1, deadline)
	default:
		err = f.stream(ctx, f.Depth, deadline)
	}
	f.messages, f.elapsed = f.messages+f.posted-before, f.elapsed+time.Since(start)
	return err
}

// resetMeasurement forgets what request has measured.
func (f *flow) resetMeasurement() {
	f.messages, f.elapsed = 0, 0
	clear(f.latency)
}

// stream keeps the queue full until the deadline, and then lets it drain. It fills
// the queue once at least.
func (f *flow) stream(ctx context.Context, depth int, deadline time.Time) error {
	for open := true; open || f.inFlight > 0; open = time.Now().Before(deadline) {
		if open {
			if err := f.post(depth - f.inFlight); err != nil {
				return err
			}
		}
		if err := cmp.Or(f.complete(ctx), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// ping times one round trip after another until the deadline, and one at least.
func (f *flow) ping(ctx context.Context, deadline time.Time) error {
	for open := true; open; open = time.Now().Before(deadline) {
		if err := cmp.Or(f.postRecvs(), ctx.Err()); err != nil {
			return err
		}
		start := time.Now()
		err := f.post(1)
		for err == nil && f.awaitsAnswer() {
			err = f.complete(ctx)
		}
		f.latency.add(time.Since(start), 1)
		for err == nil && f.inFlight > 0 {
			err = f.complete(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *flow) awaitsAnswer() bool {
	if f.receives > 0 {
		return f.arrived < f.posted
	}
	return f.inFlight > 0
}

// serve takes messages, and echoes them if it is to, until total have come. When ctx
// ends it may be called again.
func (f *flow) serve(ctx context.Context, total uint64) error {
	for f.receives > 0 && (f.arrived < total || f.inFlight > 0) {
		if err := f.complete(ctx); err != nil {
			return err
		}
		if err := cmp.Or(f.answer(), ctx.Err()); err != nil {
			return err
		}
	}
	if f.arrived > total {
		return fmt.Errorf("%d messages arrived, and the peer says that it sent %d", f.arrived, total)
	}
	return nil
}

// answer leaves a checked step's slots alone, until they have been read.
func (f *flow) answer() error {
	if f.Test == PingPong && f.posted < f.arrived && f.inFlight < echoRoom {
		if err := f.post(1); err != nil {
			return err
		}
	}
	if f.Verify {
		return nil
	}
	return f.postRecvs()
}
