package perf

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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
	id   FlowID
	// failed is set once the worker has reported an error.
	failed bool
	// responding stops the goroutine that serves the flow, if one does.
	responding func() error

	// step is zero until the flow is connected.
	step    step
	posted  uint64
	arrived uint64
	// inFlight counts the requests not yet completed.
	inFlight int
	// polls counts those that found something, so that a stall shows.
	polls atomic.Uint64

	// What a requester has measured of the current size.
	messages uint64
	elapsed  time.Duration
	latency  latencies
	// untimed is how much of the current step went on filling and comparing.
	untimed time.Duration

	// sent has the hashes of the step's messages, if each is compared as it arrives.
	sent map[uint64]int
	// scratch has room for a message.
	scratch []byte

	// These are a step's requests, one for each slot in use. A plain write or read needs
	// only its segment.
	segments []efa.Segment
	sends    []efa.SendWR
	// recvs are by their ids, and unposted has those that have completed.
	recvs, unposted []efa.RecvWR
	wcs             [pollBatch]efa.WC
}

func newFlow(s Settings, id FlowID) *flow {
	return &flow{Settings: s, op: traits[s.Op], role: id.role(), id: id, latency: latencies{}}
}

// step is a stretch of traffic of one size. Between two, nothing is in flight.
type step struct {
	Size size.Bytes `json:"size"`
	// Seed decides the bytes that are moved, when they are to be checked.
	Seed uint64 `json:"seed"`
}

// echoSlot is where the requester's echo lands. All other messages start at slot 0.
func (f *flow) echoSlot() int { return f.slots() - 1 }

func (f *flow) offset(slot int) int { return slot % f.slots() * int(f.largest()) }

// begin readies the flow for s: its requests, its bytes and its receives.
func (f *flow) begin(s step) error {
	if f.recvs == nil {
		if err := f.buildReceives(); err != nil {
			return err
		}
	}
	if s.Size != f.step.Size {
		if err := f.buildRequests(int(s.Size)); err != nil {
			return err
		}
	}
	f.step = s
	if err := f.prepareBytes(); err != nil {
		return err
	}
	return f.postRecvs()
}

func (f *flow) buildRequests(length int) error {
	farSlot := 0
	if f.echoes() && f.role == responder {
		farSlot = f.echoSlot()
	}
	f.segments = make([]efa.Segment, f.Depth)
	f.sends = make([]efa.SendWR, f.Depth)
	for i := range f.segments {
		f.segments[i] = efa.Segment{Local: f.offset(i), Remote: f.offset(farSlot + i), Len: length}
		if !f.op.arrives() {
			continue
		}
		if err := f.setRequest(&f.sends[i], uint64(i), f.segments[i]); err != nil {
			return err
		}
	}
	return nil
}

// buildReceives gives each room for any size, since a receive may outlast its step.
func (f *flow) buildReceives() error {
	for i := range f.receives {
		slot := i
		if f.echoes() && f.role == requester {
			slot = f.echoSlot()
		} else if f.echoes() {
			slot = 0
		}
		room, err := f.mr.SGE(f.offset(slot), int(f.largest()))
		if err != nil {
			return err
		}
		f.recvs = append(f.recvs, efa.Recv(uint64(i), room))
	}
	f.unposted = slices.Clone(f.recvs)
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
	f.posted += uint64(n)
	f.inFlight += n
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
	if len(f.unposted) == 0 {
		return nil
	}
	err := f.qp.PostRecv(f.unposted...)
	f.unposted = f.unposted[:0]
	return err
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
		f.arrived++
		f.unposted = append(f.unposted, f.recvs[wc.ID])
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
	if f.sent != nil {
		return f.verifyArrival(int(wc.ID))
	}
	return nil
}

// warmUp moves one message that is not timed, and pays for setting up the path.
func (f *flow) warmUp(ctx context.Context) error {
	if f.inRounds() {
		return nil
	}
	defer clear(f.latency)
	return f.move(ctx, 1, time.Time{})
}

// request runs the requester's part of the current step, and adds it to the measurement.
func (f *flow) request(ctx context.Context, deadline time.Time) error {
	before, start := f.posted, time.Now()
	f.untimed = 0
	err := f.move(ctx, f.Depth, deadline)
	f.messages += f.posted - before
	f.elapsed += time.Since(start) - f.untimed
	return err
}

func (f *flow) move(ctx context.Context, depth int, deadline time.Time) error {
	if f.Test == PingPong {
		return f.ping(ctx, deadline)
	}
	return f.stream(ctx, depth, deadline)
}

// resetMeasurement forgets what request has measured.
func (f *flow) resetMeasurement() {
	f.messages = 0
	f.elapsed = 0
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
		if err == nil && f.Verify && f.echoes() {
			err = f.verifyEcho()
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

// answer leaves a round's slots alone, until they have been read.
func (f *flow) answer() error {
	if f.Test == PingPong && f.posted < f.arrived && f.inFlight < echoRoom {
		if err := f.post(1); err != nil {
			return err
		}
	}
	if f.inRounds() {
		return nil
	}
	return f.postRecvs()
}
