package efa

import (
	"context"
	"runtime"
	"syscall"
	"time"
)

const (
	opWait   = "wait on CQ"
	opNotify = "arm CQ"

	// spinFor covers a round trip between two hosts, so that a reply costs no sleep.
	spinFor = 50 * time.Microsecond
	// longestSleep bounds the delay that Wait adds on a device with no notifications.
	longestSleep = time.Millisecond
)

// Poll moves up to len(dst) completions into dst and returns their number, which is
// zero for an empty CQ (ibv_poll_cq, or ibv_start_poll to ibv_end_poll). It never
// blocks. Completions come in any order, and a failed request is a completion, not an
// error of Poll: check each with [WC.Err].
//
// EOVERFLOW means that unsolicited writes have overrun the CQ, which is then of no more use.
func (cq *CQ) Poll(dst []WC) (n int, err error) {
	if cq == nil || cq.res.isCopy() {
		return 0, orClosed(cq).res.closedError(opPoll)
	}
	cq.mu.Lock()
	if !cq.pollable || len(cq.backlog) > 0 || len(dst) == 0 {
		n, err = cq.pollBacklog(dst)
	} else {
		var errno syscall.Errno
		n, errno = cq.queue.Poll(completions(dst))
		if errno != 0 {
			err = failed(opPoll, errno)
		}
	}
	if n == 0 && cq.queue.MayHaveLost() && err == nil && len(dst) > 0 {
		n, err = cq.checkLosses(dst)
	}
	cq.mu.Unlock()
	return n, err
}

func (cq *CQ) pollBacklog(dst []WC) (int, error) {
	if err := cq.checkPollable(opPoll); err != nil {
		return 0, err
	}
	n := copy(dst, cq.backlog)
	if n == len(dst) && n < len(cq.backlog) {
		cq.backlog = cq.backlog[n:]
		return n, nil
	}
	cq.backlog = cq.backlog[:0]
	if n < len(dst) {
		// An error is dropped, so that the caller sees the n completions. It can only be about a closed QP.
		more, _ := cq.queue.Poll(completions(dst[n:]))
		n += more
	}
	return n, nil
}

func (cq *CQ) checkPollable(op string) error {
	switch {
	case !cq.alive:
		return cq.res.closedError(op)
	case cq.overflowed:
		return &Error{Op: op, Errno: syscall.EOVERFLOW, Cause: causeOverflow}
	case !cq.pollable:
		return invalid(op, "the CQ lies in a dma-buf that this process has not mapped; set CQMemory.Mapping")
	}
	return nil
}

// readAhead moves up to limit completions from the ring to the backlog, and returns how
// many completions of closed QPs it dropped. The caller holds cq.mu.
func (cq *CQ) readAhead(limit int) (dropped uint32) {
	var one [1]WC
	for i := 0; i < limit && cq.pollable; i++ {
		switch n, errno := cq.queue.Poll(completions(one[:])); {
		case errno != 0:
			dropped++
		case n == 0:
			return dropped
		default:
			cq.backlog = append(cq.backlog, one[0])
		}
	}
	return dropped
}

// Wait is Poll that waits for at least one completion. It spins for a moment and then
// sleeps until the device's interrupt, holding no thread; on a device with no
// notifications it polls, up to a millisecond apart. It returns ctx's error when that
// ends first, and [ErrClosed] when the CQ closes.
//
// A CQ with a Channel has no Wait: use Notify, [CompChannel.Next] and Poll.
func (cq *CQ) Wait(ctx context.Context, dst []WC) (int, error) {
	cq = orClosed(cq)
	switch {
	case ctx == nil:
		return 0, invalid(opWait, causeNilContext)
	case len(dst) == 0:
		return 0, invalid(opWait, "dst is empty; give it room for a completion")
	case cq.config.Channel != nil:
		return 0, invalid(opWait, "the CQ's events go to its Channel; use Notify, CompChannel.Next and Poll")
	}
	var start time.Time
	for {
		if n, err := cq.Poll(dst); n > 0 || err != nil {
			return n, err
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if start.IsZero() {
			start = time.Now()
		}
		if waited := time.Since(start); waited < spinFor {
			runtime.Gosched()
		} else if err := cq.sleep(ctx, waited); err != nil {
			return 0, err
		}
	}
}

// sleep returns when the CQ may have a completion.
func (cq *CQ) sleep(ctx context.Context, waited time.Duration) error {
	if cq.beforeSleep != nil {
		return cq.res.await(ctx, opWait, cq.own.events, cq.beforeSleep)
	}
	time.Sleep(min(waited/2, longestSleep))
	return nil
}

// armAndPoll arms the CQ and then polls once more, since a completion from before the
// arm raises no event. What it finds goes to the backlog, for the next Poll.
func (cq *CQ) armAndPoll() (bool, error) {
	for {
		if woken, err := cq.own.take(); err != nil {
			return false, err
		} else if woken == nil {
			break
		}
	}
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if !cq.alive {
		return true, nil
	}
	if err := cq.queue.Arm(); err != nil {
		return false, err
	}
	dropped := cq.readAhead(1)
	return dropped > 0 || cq.hasNews(), nil
}

// Notify asks for one event on the CQ's Channel at the next completion
// (ibv_req_notify_cq). Completions that are already there raise none, so Poll until
// the CQ is empty before [CompChannel.Next].
func (cq *CQ) Notify() error {
	if cq == nil || cq.res.isCopy() {
		return orClosed(cq).res.closedError(opNotify)
	}
	cq.mu.Lock()
	defer cq.mu.Unlock()
	switch {
	case !cq.alive:
		return cq.res.closedError(opNotify)
	case cq.config.Channel == nil:
		return invalid(opNotify, "the CQ has no Channel; create it with one, or use Wait")
	}
	return failed(opNotify, cq.queue.Arm())
}

func (cq *CQ) countEvent() {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.queue.CountEvent()
}
