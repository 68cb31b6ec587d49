package helpers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/efa-go/verbs/internal/broadcast"
)

// broadcastCall runs one rank's state machine from package broadcast. Every event takes
// the lock, gives the machine its input and lets it step. What the machine asks for in
// return must not block, so it starts goroutines.
type broadcastCall struct {
	transport *Transport
	group     Group
	root      int
	number    uint64
	memory    broadcastMemory
	outbox    *outbox

	// ctx ends with the call. Its cause is errBroadcastOver, or what went wrong.
	ctx   context.Context
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup
	// moved gets a value when pieces has grown.
	moved chan struct{}

	mu    sync.Mutex
	start time.Time
	relay *broadcast.Relay
	plan  *broadcast.Root // nil at a receiver
	// pieces is what Progress is told.
	pieces int
	up     *upEdge
	down   *downEdge
	offers map[broadcast.EdgeID]*edgeOffer
	// lent is the failure to take the memory back from a child.
	lent error

	// The rest is a receiver's. It gives up on the root at rootDue, unless that is zero.
	rootDue  time.Time
	rootCame bool
	// dismissed means that the root expects no more of it.
	dismissed bool
}

var errBroadcastOver = errors.New("the broadcast is over")

func newBroadcastCall(ctx context.Context, t *Transport, g Group, root int) *broadcastCall {
	c := &broadcastCall{
		transport: t,
		group:     g,
		root:      root,
		number:    g.Store.Next(opBroadcast),
		moved:     make(chan struct{}, 1),
		start:     time.Now(),
		offers:    map[broadcast.EdgeID]*edgeOffer{},
	}
	c.ctx, c.stop = context.WithCancelCause(ctx)
	c.outbox = newOutbox(ctx, g.Store, c.storeFailed)
	return c
}

// run returns when the call has ended, and nothing of it is left.
func (c *broadcastCall) run(wait time.Duration, progress func(done, total int)) {
	reported := 0
	report := func() {
		c.mu.Lock()
		pieces := c.pieces
		c.mu.Unlock()
		if pieces > reported && progress != nil {
			reported = pieces
			progress(int(c.memory.bytesIn(pieces)), int(c.memory.size))
		}
	}
	func() {
		defer c.close()
		defer c.stop(errors.New("BroadcastConfig.Progress panicked")) // else it has stopped already
		c.begin(wait)
		for {
			select {
			case <-c.moved:
				report()
			case <-c.ctx.Done():
				return
			}
		}
	}()
	report()
}

func (c *broadcastCall) begin(wait time.Duration) {
	if err := c.group.enter(c.ctx); err != nil {
		c.stop(err)
		return
	}
	c.do(func() {
		if c.group.Rank == c.root {
			c.plan = broadcast.NewRoot(c.memory.shape, c.root, c.group.Size, wait, c)
			c.relay = c.plan.Relay
			c.Report(broadcast.Status{})
			c.watchReceivers()
		} else {
			c.relay = broadcast.NewRelay(c.memory.shape, c)
			c.watchRoot(wait)
		}
		c.watchLetters()
	})
	c.tasks.Go(func() {
		ticker := time.NewTicker(broadcast.Tick)
		defer ticker.Stop()
		for {
			select {
			case now := <-ticker.C:
				c.do(func() { c.checkRootDue(now, wait) })
			case <-c.ctx.Done():
				return
			}
		}
	})
}

// do gives the state machine an input, unless the call has ended.
func (c *broadcastCall) do(input func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return
	}
	input()
	if c.ctx.Err() != nil {
		return
	}
	var pieces int
	var over bool
	if c.plan != nil {
		c.plan.Step(time.Since(c.start))
		pieces = c.plan.Progress()
		over = c.plan.Finished()
	} else {
		c.relay.Step(time.Since(c.start))
		pieces = c.relay.Got()
		over = c.dismissed && c.relay.Status().Done
	}
	if pieces > c.pieces {
		c.pieces = pieces
		select {
		case c.moved <- struct{}{}:
		default:
		}
	}
	if over {
		c.stop(errBroadcastOver)
	}
}

// close follows stop. It tells the other ranks, and then waits for the leases and the reads.
func (c *broadcastCall) close() {
	c.mu.Lock()
	var status broadcast.Status
	if c.relay != nil && c.plan == nil {
		status = c.relay.Status()
	}
	dismissed := c.dismissed
	c.mu.Unlock()

	status.Left = true
	if cause := context.Cause(c.ctx); !errors.Is(cause, errBroadcastOver) {
		status.Failure = reasonText(cause)
	}
	var last any
	if !dismissed {
		last = c.record(status)
	}
	c.outbox.close(statusKey(c.group.Rank), last)
	c.tasks.Wait()
}

// stillLent fails the call, even one that has ended well.
func (c *broadcastCall) stillLent(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lent = err
	c.stop(err)
}

// result follows run.
func (c *broadcastCall) result() error {
	cause := context.Cause(c.ctx)
	switch {
	case c.lent != nil:
		cause = c.lent
	case c.plan != nil && errors.Is(cause, errBroadcastOver):
		if failed := c.plan.Failed(); len(failed) > 0 {
			return &BroadcastError{Failed: failed}
		}
		return nil
	case c.plan == nil && c.relay != nil && c.relay.Status().Done:
		return nil
	}
	return fmt.Errorf("%s: %w", opBroadcast, cause)
}

// streamTask runs one of a stream's functions, whose failure ends the call.
func (c *broadcastCall) streamTask(task func() error, done func()) {
	if c.memory.stream == nil {
		done()
		return
	}
	c.tasks.Go(func() {
		if err := task(); err != nil {
			c.stop(err)
			return
		}
		c.do(done)
	})
}

func (c *broadcastCall) fill(piece int) {
	c.streamTask(
		func() error { return c.memory.stream.Fill(c.ctx, piece, c.memory.slot(piece)) },
		func() { c.relay.ReadEnded(piece, true) })
}

func (c *broadcastCall) Drain(piece int) {
	c.streamTask(
		func() error { return c.memory.stream.Drain(c.ctx, piece, c.memory.slot(piece)) },
		func() { c.relay.Drained(piece) })
}

func (c *broadcastCall) Commit() {
	c.streamTask(func() error { return c.memory.stream.Commit(c.ctx) }, c.relay.Committed)
}
