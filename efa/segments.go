package efa

import (
	"math"

	"github.com/efa-go/verbs/internal/work"
)

// Segment is Len bytes, at one offset in the local memory and another in the remote.
type Segment struct{ Local, Remote, Len int }

// PostWrites posts one RDMA write for each segment, from src to dst, with ids from
// firstID up. They are one batch under the rules of [QP.PostSend], and cost less than
// it does. Each segment must lie within both src and dst; a [*PostError] gives the
// index of the first that does not. The list may be reused at once.
func (qp *QP) PostWrites(firstID uint64, to Dest, dst Remote, src *MR, segments []Segment) error {
	return qp.postSegments(OpWrite, firstID, to, dst, src, segments)
}

// PostReads is like PostWrites, for RDMA reads from src into dst.
func (qp *QP) PostReads(firstID uint64, from Dest, src Remote, dst *MR, segments []Segment) error {
	return qp.postSegments(OpRead, firstID, from, src, dst, segments)
}

func (qp *QP) postSegments(op Op, firstID uint64, dest Dest, remote Remote, mr *MR, segments []Segment) error {
	qp = orClosed(qp)
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if !qp.canSend || !fits(len(segments), &qp.queues.Sends) {
		if err := qp.admit(opPostSend, qp.canSend, &qp.queues.Sends, qp.sendCQ, len(segments)); err != nil || len(segments) == 0 {
			return err
		}
	}
	wr := SendWR{Op: op, Flags: SendSignaled, Dest: dest}
	if f := qp.rules.follow(&wr); f != noFault {
		return &PostError{Err: qp.sendError(f, &wr)}
	}
	switch {
	case mr.Closed():
		return &PostError{Err: orClosed(mr).res.closedError(opPostSend)}
	case mr.pd != qp.rules.pd:
		return &PostError{Err: invalid(opPostSend, "the MR belongs to another PD; register it on the QP's")}
	case remote.Len > math.MaxUint64-remote.Addr:
		return &PostError{Err: invalid(opPostSend, "the Remote passes the end of the address space; get a fresh one from the target")}
	}
	batch := qp.sendBatch[:len(segments)]
	for i, s := range segments {
		if s.Local|s.Remote|s.Len < 0 || uint64(s.Local)+uint64(s.Len) > uint64(mr.length) ||
			uint64(s.Remote)+uint64(s.Len) > remote.Len || uint64(s.Len) > uint64(qp.rules.maxRDMA) {
			return &PostError{Index: i, Err: invalid(opPostSend, "the segment %+v does not fit", s)}
		}
		var r *work.Send = &batch[i]
		wr.ID = firstID + uint64(i)
		qp.rules.begin(r, &wr)
		r.SetBuffer(0, remote.Addr+uint64(s.Remote), uint32(s.Len), remote.RKey)
		r.SetBuffer(1, mr.addr+uint64(s.Local), uint32(s.Len), mr.lkey)
	}
	if qp.queues.Direct() {
		qp.queues.PushSends(batch)
		return nil
	}
	return postFailed(opPostSend, qp.queues.PostSends(batch))
}
