package efa

import (
	"context"
	"sync/atomic"
	"unsafe"

	"github.com/efa-go/verbs"
)

// CompChannel tells which of several CQs has a completion (struct
// ibv_comp_channel). A program that waits on one CQ needs none: see [CQ.Wait].
type CompChannel struct {
	res    resource
	raw    *verbs.CompChannel
	ctx    *Context
	events *eventFile
	// lostCQ says that a CQ closed after the device was lost. libibverbs still counts
	// that one as on the channel, and would refuse to free it.
	lostCQ     atomic.Bool
	event      *cqEvent
	idleWaiter atomic.Pointer[channelWaiter]
}

// cqEvent holds the results of ibv_get_cq_event. Only one waiter reads at a time.
type cqEvent struct {
	cq     *verbs.CQ
	cookie unsafe.Pointer
}

// CreateCompChannel makes a channel for CQConfig.Channel (ibv_create_comp_channel).
func (c *Context) CreateCompChannel() (*CompChannel, error) {
	ch := &CompChannel{ctx: orClosed(c)}
	if err := ch.res.create("create completion channel", "completion channel", []*resource{&ch.ctx.res}, ch.open); err != nil {
		return nil, err
	}
	return ch, nil
}

func (ch *CompChannel) open() (err error) {
	ch.raw, err = verbs.CreateCompChannel(ch.ctx.raw)
	if err != nil {
		return err
	}
	ch.event = new(cqEvent)
	ch.events, err = newEventFile(ch.raw.FD)
	if err != nil {
		_ = verbs.DestroyCompChannel(ch.raw) // the first error says more
	}
	return err
}

// Context returns the device that ch was made on.
func (ch *CompChannel) Context() *Context { return orClosed(ch).ctx }

// FD returns the descriptor that is readable while an event waits, for a program
// with a poller of its own, or -1 after Close. It stays ch's: read it only through
// Next.
func (ch *CompChannel) FD() int {
	ch = orClosed(ch)
	return ch.res.descriptor(func() int32 { return ch.raw.FD })
}

// Next waits until a CQ that [CQ.Notify] armed has an event, acknowledges it, and
// returns that CQ (ibv_get_cq_event). Call Notify again and then Poll until the CQ is
// empty, which it may be at once.
func (ch *CompChannel) Next(ctx context.Context) (*CQ, error) {
	ch = orClosed(ch)
	w := ch.idleWaiter.Swap(nil)
	if w == nil {
		w = ch.newWaiter()
	}
	err := ch.res.await(ctx, "wait on completion channel", ch.events, w.try)
	cq := w.woken
	w.woken = nil
	ch.idleWaiter.Store(w)
	return cq, err
}

// channelWaiter is the state of one Next. It is reused, so that an event allocates nothing.
type channelWaiter struct {
	woken *CQ
	try   func() (bool, error)
}

func (ch *CompChannel) newWaiter() *channelWaiter {
	w := new(channelWaiter)
	w.try = func() (_ bool, err error) {
		w.woken, err = ch.take()
		return w.woken != nil, err
	}
	return w
}

// take reads one event, and returns nil if there is none.
func (ch *CompChannel) take() (*CQ, error) {
	for {
		if err := verbs.GetCQEvent(ch.raw, &ch.event.cq, &ch.event.cookie); noEvent(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		// Until the acknowledgement, the CQ cannot be freed and its address reused.
		cq := ch.ctx.cqs.find(ch.event.cq)
		_ = verbs.AckCQEvents(ch.event.cq, 1) // it fails only with no library
		if cq != nil {
			cq.countEvent()
			return cq, nil
		}
	}
}

// Close frees the channel (ibv_destroy_comp_channel), once its CQs are closed.
func (ch *CompChannel) Close() error {
	ch = orClosed(ch)
	return ch.res.close(ch.destroy)
}

func (ch *CompChannel) destroy() error {
	ch.events.close()
	if ch.lostCQ.Load() {
		ch.raw.Refcnt = 0
	}
	return verbs.DestroyCompChannel(ch.raw)
}
