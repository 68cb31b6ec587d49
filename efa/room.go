package efa

// A full CQ loses completions, so each request claims an entry of its CQ before it is posted.
// A work queue claims entries ahead, up to its share of the CQ, and posts against them without
// the CQ's lock. In a CQ that is as deep as its queues, each share covers the whole queue. In
// a smaller one, a queue that finds too few entries takes back those that others have not used.

import (
	"slices"

	"github.com/efa-go/verbs/internal/work"
)

// claims divides a CQ's entries among its work queues. The CQ's lock guards it.
type claims struct {
	// feeders is replaced and never changed, so a loop over it may drop the lock.
	feeders    []*feeder
	sendQueues int
	claimed    [2]int // by work.Direction; the sum of the feeders' claims
	// shortages counts the calls of takeAllFree in progress. No queue claims ahead meanwhile.
	shortages int
}

// feeder is a work queue, with its part of its CQ's entries.
type feeder struct {
	qp    *QP
	cq    *CQ
	queue *work.Queue
	dir   work.Direction

	// The CQ's lock guards these.
	share    int  // the most entries that it claims ahead
	claim    int  // queue.Claim at the last count, and never less than it is now
	hasSpare bool // it may have claimed entries that it has not used
}

// space is what a work queue can take now.
type space struct {
	slots   int // free in the queue
	entries int // free in the CQ for this queue
	// The receives that are posted to the CQ, and its send queues.
	receives, sendQueues int
}

// attach enters f in its CQ, whose lock the caller holds.
func (f *feeder) attach() { f.cq.setFeeders(append(slices.Clone(f.cq.feeders), f)) }

// detach undoes attach, and frees f's entries.
func (f *feeder) detach() {
	f.cq.claimed[f.dir] -= f.claim
	f.hasSpare = false
	f.cq.setFeeders(slices.DeleteFunc(slices.Clone(f.cq.feeders), func(other *feeder) bool { return other == f }))
}

func (cq *CQ) setFeeders(feeders []*feeder) {
	cq.feeders = feeders
	cq.sendQueues = 0
	depth := 0
	for _, f := range feeders {
		depth += int(f.queue.Depth)
		if f.dir == work.Sends {
			cq.sendQueues++
		}
	}
	for _, f := range feeders {
		f.share = cq.config.Entries * int(f.queue.Depth) / depth
	}
}

// recount frees the entries of f's completions that have been read. It needs the CQ's lock.
func (f *feeder) recount() {
	claim := int(f.queue.Claim())
	f.cq.claimed[f.dir] += claim - f.claim
	f.claim = claim
}

// setRoom lets f post n requests more than it has. It needs the QP's lock and the CQ's.
func (f *feeder) setRoom(n int) {
	f.queue.SetRoom(uint32(n))
	f.hasSpare = n > 0
	f.recount()
}

// take claims entries for n requests if they fit, and ahead for more. It returns the space
// that it found, whose entries may be fewer than takeAllFree would find. The caller holds the QP's lock.
func (f *feeder) take(n int) space {
	f.cq.mu.Lock()
	s := f.takeLocked(n)
	f.cq.mu.Unlock()
	return s
}

func (f *feeder) takeLocked(n int) space {
	cq := f.cq
	f.setRoom(0)
	s := space{slots: int(f.queue.Free()), receives: cq.claimed[work.Recvs], sendQueues: cq.sendQueues}
	sends := cq.claimed[work.Sends]
	if f.dir == work.Recvs { // a receive may never complete, so it must not keep a QP from sending
		sends = max(sends, cq.sendQueues)
	}
	s.entries = max(cq.config.Entries-s.receives-sends, 0)

	room := min(s.slots, s.entries)
	wanted := 0
	if n <= room {
		wanted = n
	}
	if cq.shortages == 0 {
		wanted = max(wanted, min(room, f.share))
	}
	f.setRoom(wanted)
	return s
}

// takeAllFree is take that first frees every entry which no request holds. That needs the
// other QPs' locks, so it lets go of the caller's meanwhile: the QP's state may change.
func (f *feeder) takeAllFree(n int) space {
	cq := f.cq
	f.qp.mu.Unlock()
	cq.mu.Lock()
	cq.shortages++
	for _, other := range cq.feeders {
		if other.hasSpare {
			other.giveUpSpare()
		}
	}
	cq.mu.Unlock()

	f.qp.mu.Lock()
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.shortages--
	if !f.qp.alive {
		return space{}
	}
	for _, other := range cq.feeders {
		other.recount()
	}
	return f.takeLocked(n)
}

// giveUpSpare frees the entries that f has claimed ahead. The caller holds the CQ's lock
// alone, which is dropped for a moment because a QP's comes first.
func (f *feeder) giveUpSpare() {
	f.cq.mu.Unlock()
	f.qp.mu.Lock()
	f.cq.mu.Lock()
	if f.hasSpare { // or else it may be detached
		f.setRoom(0)
	}
	f.qp.mu.Unlock()
}

// fits reports whether n is at least one, and is known to fit.
func fits(n int, queue *work.Queue) bool { return uint(n)-1 < uint(queue.Room()) }

// makeRoom is the slow path of a post. It returns nil once the queue is ready and has room
// for n requests. The caller holds the QP's lock.
func (qp *QP) makeRoom(op string, dir work.Direction, n int) error {
	f := &qp.feeders[dir]
	switch {
	case !qp.canPost(dir):
		return qp.stateError(op)
	case n > int(f.queue.Depth):
		return invalid(op, "a batch of %d can never fit a queue of %d; split it, or create the QP deeper", n, f.queue.Depth)
	}
	s := f.take(n)
	if n <= s.slots && n > s.entries {
		s = f.takeAllFree(n)
	}
	const tooSmall = "the CQ has %d entries, and needs %d: %d for receives and %d for sends; create it with more Entries, or post fewer"
	size := f.cq.config.Entries
	switch {
	case !qp.canPost(dir):
		return qp.stateError(op)
	case n > s.slots:
		return ErrQueueFull
	case n <= s.entries:
		return nil
	case dir == work.Recvs && s.receives+n+s.sendQueues > size:
		return invalid(op, tooSmall, size, s.receives+n+s.sendQueues, s.receives+n, s.sendQueues)
	case n > size || s.receives == size: // receives can fill a CQ before its first send queue comes
		return invalid(op, tooSmall, size, s.receives+n, s.receives, n)
	}
	return ErrQueueFull
}

func (qp *QP) canPost(dir work.Direction) bool {
	if dir == work.Sends {
		return qp.canSend
	}
	return qp.canRecv
}

// SendRoom returns how many more requests PostSend would take now, if the QP is
// ready to send: the free slots of its queue, or the free entries of its CQ if those are
// fewer. It is zero after Close.
func (qp *QP) SendRoom() int { return orClosed(qp).room(work.Sends) }

// RecvRoom is like SendRoom, for PostRecv.
func (qp *QP) RecvRoom() int { return orClosed(qp).room(work.Recvs) }

func (qp *QP) room(dir work.Direction) int {
	if qp.res.isCopy() {
		return 0
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if !qp.alive {
		return 0
	}
	f := &qp.feeders[dir]
	s := f.take(0)
	if s.entries < s.slots {
		s = f.takeAllFree(0)
	}
	return min(s.slots, s.entries)
}
