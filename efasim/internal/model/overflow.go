//go:build linux

package model

import (
	"github.com/efa-go/verbs/efasim/internal/ring"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

// maxOverflows bounds the reports that are kept.
const maxOverflows = 1024

// occupancy is what the device can tell of how full a CQ is.
//
// The doorbell may lag behind the reader, so a CQ that seems full is only a suspect. A real
// overflow leaves the reader more than a lap behind for good. A doorbell that comes nearer
// than that therefore clears the suspicion.
type occupancy struct {
	sources  []uint64 // for each sub-CQ, the most unread completions that its queues can have
	unreadIn []uint64 // for each sub-CQ, at least; the doorbell does not say which was read
	unread   uint64
	consumed uint16 // as of the last look at the doorbell

	suspect, confirmed bool
}

func newOccupancy(subCQs int) occupancy {
	return occupancy{sources: make([]uint64, subCQs), unreadIn: make([]uint64, subCQs)}
}

func (q *cq) readDoorbell() {
	consumed := ring.CQDoorbell(q.doorbell.Load()).Consumed()
	read := uint64(consumed - q.consumed)
	if consumed == q.total && read > 0 {
		read = q.unread // however often the 16 bits have wrapped
	}
	q.consumed = consumed
	q.unread -= min(q.unread, read)
	for i, n := range q.unreadIn {
		q.unreadIn[i] -= min(n, read)
	}
	q.suspect = q.suspect && q.unread > q.Depth
}

// checkRoom counts an entry that is about to be written.
func (q subCQ) checkRoom() {
	if q.doorbell == nil || q.confirmed {
		return
	}
	q.readDoorbell()
	q.unread++
	if q.readInSilence() {
		q.suspect = false
		return
	}
	q.unreadIn[q.index] = min(q.unreadIn[q.index]+1, q.sources[q.index])
	if q.unreadIn[q.index] <= q.Depth || q.suspect {
		return
	}
	q.suspect = true
	q.suspects = append(without(q.suspects, q.cq), q.cq)
	q.tracef(q.dev, "CQ %d: overflow: by its doorbell, all %d entries are unread", q.num, q.Depth)
}

// readInSilence reports whether the program reads the CQ and never rings, so that nothing can be
// told. Its queues get a slot back only when a completion is read.
func (q *cq) readInSilence() bool {
	var slots uint64
	for _, n := range q.sources {
		slots += n
	}
	return q.unread > slots && ring.CQDoorbell(q.doorbell.Load()) == ring.Unrung
}

// confirmOverflow reports a CQ that is still a suspect.
func (q *cq) confirmOverflow() {
	if !q.suspect {
		return
	}
	if q.readDoorbell(); q.suspect && len(q.overflows) < maxOverflows {
		q.suspect, q.confirmed = false, true
		q.overflows = append(q.overflows, spec.Overflow{
			Device: q.dev.name, CQ: uint32(q.num), PID: q.pid, Depth: int(q.Depth),
		})
	}
}
