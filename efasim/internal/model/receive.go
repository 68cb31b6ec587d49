//go:build linux

package model

import (
	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/ring"
)

// receive is a posted receive, which the card reads only when a packet needs it.
type receive struct {
	id    uint16
	count int
	sges  [ring.MaxRecvSGE]ring.SGE
	room  uint64
}

func (q *qp) hasReceive() bool {
	n := q.rq.posted()
	if n > q.rq.depth {
		q.markBroken("the receive doorbell is ahead of the queue")
		return false
	}
	return n > 0
}

// receivesInto reports whether a posted receive names the MR with that key.
func (q *qp) receivesInto(key uint32) bool {
	unread := q.rq // a copy, so that the queue keeps its descriptors
	for range min(unread.posted(), unread.depth) {
		if ring.DecodeRecv(unread.take()).Key == key {
			return true
		}
	}
	return false
}

// takeReceive consumes at least one descriptor, if any is posted.
func (q *qp) takeReceive() (recv receive, ok bool) {
	for recv.count < ring.MaxRecvSGE && q.hasReceive() {
		desc := ring.DecodeRecv(q.rq.take())
		if desc.First != (recv.count == 0) {
			break
		}
		if desc.First {
			recv.id = desc.ID
		}
		recv.sges[recv.count] = desc.SGE
		recv.room += uint64(desc.Length)
		recv.count++
		if desc.Last {
			return recv, true
		}
	}
	q.markBroken("malformed receive descriptor")
	return recv, false
}

// receive scatters a message, skip bytes into the next receive, and returns the
// sender's status.
func (q *qp) receive(r *request, payload []byte, skip uint64) ring.Status {
	recv, ok := q.takeReceive()
	if !ok {
		return ring.NoSuchQP
	}
	c := q.arrival(r)
	c.ID = uint64(recv.id)
	var sender ring.Status
	if length := skip + uint64(len(payload)); length > recv.room {
		c.Status = ring.TooLong
		sender = ring.ReceiveTooShort
	} else if err := q.pd.walk(recv.sges[:recv.count], verbs.AccessLocalWrite, payload, skip, window.write); err != nil {
		c.Status = ring.BadLKey
		sender = remoteStatus(err, ring.BadResponse)
	} else {
		c.Length = uint32(length)
	}
	q.completeArrival(r, c)
	return sender
}

// announceWrite completes a write with immediate at its target.
func (q *qp) announceWrite(r *request) ring.Status {
	c := q.arrival(r)
	c.Length = r.Remote.Length
	c.Unsolicited = q.unsolicited
	if !q.unsolicited {
		recv, ok := q.takeReceive()
		if !ok {
			return ring.NoSuchQP
		}
		c.ID = uint64(recv.id)
	}
	q.completeArrival(r, c)
	return ring.OK
}

// arrival describes a request and its sender to the receiver.
func (q *qp) arrival(r *request) ring.Completion {
	c := ring.Completion{Recv: true, Op: r.Op, HasImm: r.HasImm, Imm: when(r.HasImm, r.Imm), SrcQP: r.qp.num, AH: ring.NoAH}
	if back := q.pd.paths[r.qp.dev.index]; back != nil {
		c.AH = back.num
	} else if q.rq.cq.SenderGID {
		c.SrcGID = &r.qp.dev.gid
	}
	return c
}
