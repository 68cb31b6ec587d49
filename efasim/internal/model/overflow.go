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
// The doorbell may lag behind the reader, so a CQ that seems full is only suspected of an
// overflow. After a real one, the reader stays more than Depth entries behind. A doorbell
// that later shows fewer unread entries therefore clears the suspicion.
type occupancy struct {
	sources  []uint64 // for each sub-CQ, the most unread completions that its queues can have
	unreadIn []uint64 // for each sub-CQ, a lower bound: the doorbell does not say which was read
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
	if q.readWithoutDoorbell() {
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

// readWithoutDoorbell reports whether the program reads the CQ but never rings its doorbell,
// so that no overflow can be detected. That shows when the CQ has had more completions than its
// queues have slots, since a slot is reused only after its completion is read.
func (q *cq) readWithoutDoorbell() bool {
	var slots uint64
	for _, n := range q.sources {
		slots += n
	}
	return q.unread > slots && ring.CQDoorbell(q.doorbell.Load()) == ring.NeverRung
}

// confirmOverflow reports a CQ that is still a suspect.
func (q *cq) confirmOverflow() {
	if !q.suspect {
		return
	}
	q.readDoorbell()
	if q.suspect && len(q.overflows) < maxOverflows {
		q.suspect = false
		q.confirmed = true
		q.overflows = append(q.overflows, spec.Overflow{
			Device: q.dev.name, CQ: uint32(q.num), PID: q.pid, Depth: int(q.Depth),
		})
	}
}
