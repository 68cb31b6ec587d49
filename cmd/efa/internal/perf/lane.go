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

// lane moves messages through one endpoint. Its counts run on from step to step.
type lane struct {
	*endpoint
	Settings
	op    opTraits
	role  role
	index int

	step    step
	posted  uint64
	arrived uint64
	// inFlight and stocked count the requests and the receives not yet completed.
	inFlight, stocked int
	// polls counts those that found something, for the watchdog.
	polls   atomic.Uint64
	latency latencies

	// sends and recvs are a step's requests, one for each slot in use.
	sends []efa.SendWR
	recvs []efa.RecvWR
	wcs   [pollBatch]efa.WC
}

func newLane(e *endpoint, s Settings, r role, index int) *lane {
	return &lane{endpoint: e, Settings: s, op: traits[s.Op], role: r, index: index, latency: latencies{}}
}

// step is a stretch of traffic of one size. Between two, nothing is in flight.
type step struct {
	Size size.Bytes
	// Seed decides the bytes that are moved, when they are to be checked.
	Seed uint64
}

// echoSlot is where the leader's echo lands. All other messages start at slot 0.
func (l *lane) echoSlot() int { return l.slots() - 1 }

func (l *lane) offset(slot int) int { return slot % l.slots() * int(l.largest()) }

// begin readies the lane for s: its requests, its bytes and its receives.
func (l *lane) begin(s step) error {
	if s.Size != l.step.Size {
		if err := l.buildRequests(int(s.Size)); err != nil {
			return err
		}
	}
	l.step = s
	if l.Verify && l.isSource() {
		if err := l.fill(); err != nil {
			return err
		}
	}
	return l.stock()
}

func (l *lane) buildRequests(length int) error {
	farSlot, inSlot := 0, 0
	if l.echoes() && l.role == follower {
		farSlot = l.echoSlot()
	} else if l.echoes() {
		inSlot = l.echoSlot()
	}
	l.sends, l.recvs = make([]efa.SendWR, l.Depth), make([]efa.RecvWR, l.receives)
	for i := range l.sends {
		local, err := l.mr.SGE(l.offset(i), length)
		if err != nil {
			return err
		}
		far, err := l.remote.Slice(l.offset(farSlot+i), length)
		if err != nil {
			return err
		}
		l.sends[i] = efa.SendWR{ID: uint64(i), Op: l.op.verb, Flags: efa.SendSignaled, Dest: l.dest, Remote: far, Imm: immediate}
		l.sends[i].SetSGEs(local)
	}
	for i := range l.recvs {
		// A receive may outlast its step, so it has room for any size.
		room, err := l.mr.SGE(l.offset(inSlot+i), int(l.largest()))
		if err != nil {
			return err
		}
		l.recvs[i] = efa.Recv(uint64(i), room)
	}
	return nil
}

// post posts n requests. Any n will do, as they differ only in a checked step, which
// posts them all at once.
func (l *lane) post(n int) error {
	if n == 0 {
		return nil
	}
	l.posted, l.inFlight = l.posted+uint64(n), l.inFlight+n
	return l.qp.PostSend(l.sends[:n]...)
}

// stock is the like for all the receives that are missing.
func (l *lane) stock() error {
	n := l.receives - l.stocked
	if n == 0 {
		return nil
	}
	l.stocked += n
	return l.qp.PostRecv(l.recvs[:n]...)
}

// reap waits for completions, and counts them.
func (l *lane) reap(ctx context.Context) error {
	n, err := l.cq.Wait(ctx, l.wcs[:])
	if err != nil {
		return err
	}
	l.polls.Add(1)
	for i := range n {
		wc := &l.wcs[i]
		if err := wc.Err(); err != nil {
			return err
		}
		if !wc.IsRecv() {
			l.inFlight--
			continue
		}
		l.arrived, l.stocked = l.arrived+1, l.stocked-1
		if err := l.checkArrival(wc); err != nil {
			return err
		}
	}
	return nil
}

func (l *lane) checkArrival(wc *efa.WC) error {
	if size.Bytes(wc.ByteLen) != l.step.Size {
		return corrupt("a message of %v arrived with %v", l.step.Size, size.Bytes(wc.ByteLen))
	}
	if l.op.imm && wc.Imm != immediate {
		return corrupt("the immediate %#x arrived as %#x", immediate, wc.Imm)
	}
	return nil
}

// stream keeps the queue full until the deadline, and then lets it drain. It fills
// the queue once at least.
func (l *lane) stream(ctx context.Context, depth int, deadline time.Time) error {
	for open := true; open || l.inFlight > 0; open = time.Now().Before(deadline) {
		if open {
			if err := l.post(depth - l.inFlight); err != nil {
				return err
			}
		}
		if err := cmp.Or(l.reap(ctx), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// ping times one round trip after another until the deadline, and one at least.
func (l *lane) ping(ctx context.Context, deadline time.Time) error {
	for open := true; open; open = time.Now().Before(deadline) {
		if err := cmp.Or(l.stock(), ctx.Err()); err != nil {
			return err
		}
		start := time.Now()
		err := l.post(1)
		for err == nil && l.awaitsAnswer() {
			err = l.reap(ctx)
		}
		l.latency.add(time.Since(start))
		for err == nil && l.inFlight > 0 {
			err = l.reap(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *lane) awaitsAnswer() bool {
	if l.receives > 0 {
		return l.arrived < l.posted
	}
	return l.inFlight > 0
}

// serve takes messages, and echoes them if it is to, until total have come. When ctx
// ends it may be called again.
func (l *lane) serve(ctx context.Context, total uint64) error {
	for l.receives > 0 && (l.arrived < total || l.inFlight > 0) {
		if err := l.reap(ctx); err != nil {
			return err
		}
		if err := cmp.Or(l.answer(), ctx.Err()); err != nil {
			return err
		}
	}
	if l.arrived > total {
		return fmt.Errorf("%d messages arrived, and the peer says that it sent %d", l.arrived, total)
	}
	return nil
}

// answer leaves a checked step's slots alone, until they have been read.
func (l *lane) answer() error {
	if l.Test == PingPong && l.posted < l.arrived && l.inFlight < echoRoom {
		if err := l.post(1); err != nil {
			return err
		}
	}
	if l.Verify {
		return nil
	}
	return l.stock()
}
