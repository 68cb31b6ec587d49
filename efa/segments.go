package efa

import (
	"math"
	"unsafe"

	"github.com/efa-go/verbs/internal/work"
)

// Segment is Len bytes, at one offset in the local memory and another in the remote.
type Segment struct{ Local, Remote, Len int }

// PostWrites posts one RDMA write for each segment, from src to dst, with ids from
// firstID up. They are one batch under the rules of [QP.PostSend], and cost less than
// it does. Each segment must lie within both src and dst; a [*PostError] gives the
// index of the first that does not. The list may be reused at once.
func (qp *QP) PostWrites(firstID uint64, to Dest, dst Remote, src *MR, segments []Segment) error {
	return qp.postSegments(OpWrite, firstID, &to, &dst, src, segments)
}

// PostReads is like PostWrites, for RDMA reads from src into dst.
func (qp *QP) PostReads(firstID uint64, from Dest, src Remote, dst *MR, segments []Segment) error {
	return qp.postSegments(OpRead, firstID, &from, &src, dst, segments)
}

func (qp *QP) postSegments(op Op, firstID uint64, dest *Dest, remote *Remote, mr *MR, segments []Segment) error {
	if qp == nil || qp.res.isCopy() {
		return orClosed(qp).res.closedError(opPostSend)
	}
	qp.mu.Lock()
	err := qp.checkSegments(op, dest, remote, mr, segments)
	if err == nil && len(segments) > 0 {
		from := work.Origins{Local: mr.addr, Remote: remote.Addr, LKey: uint64(mr.lkey) << 32, RKey: uint64(remote.RKey) << 32}
		batch := unsafe.Slice((*work.Segment)(&segments[0]), len(segments))
		err = postFailed(opPostSend, qp.queues.PostSegments(&qp.rules.last.header, &from, firstID, batch))
	}
	qp.mu.Unlock()
	return err
}

// checkSegments checks a batch of segments, and stores its route in qp.rules.last.
func (qp *QP) checkSegments(op Op, dest *Dest, remote *Remote, mr *MR, segments []Segment) error {
	if !qp.canSend || !fits(len(segments), &qp.queues.Sends) {
		if err := qp.makeRoom(opPostSend, work.Sends, len(segments)); err != nil {
			return err
		}
	}
	p := &qp.rules
	if !p.last.matches(op, dest, SendSignaled, 0) {
		if f := p.setRoute(op, dest, SendSignaled, 0); f != noFault {
			return &PostError{Err: qp.sendError(f, &SendWR{Op: op, Dest: *dest})}
		}
	}
	switch {
	case mr.Closed():
		return &PostError{Err: orClosed(mr).res.closedError(opPostSend)}
	case mr.pd != p.pd:
		return &PostError{Err: invalid(opPostSend, "the MR belongs to another PD; register it on the QP's")}
	case remote.Len > math.MaxUint64-remote.Addr:
		return &PostError{Err: invalid(opPostSend, "the Remote passes the end of the address space; get a fresh one from the target")}
	}
	if i := firstBadSegment(segments, uint64(mr.length), min(remote.Len, math.MaxInt64), uint64(p.maxRDMA)); i >= 0 {
		return &PostError{Index: i, Err: qp.segmentError(op, segments[i], mr, remote.Len)}
	}
	return nil
}

// firstBadSegment returns -1 if every segment lies within both sizes and has at most maxLen
// bytes. The sizes are below 1<<63, so a negative field fails as a huge one.
func firstBadSegment(segments []Segment, localSize, remoteSize, maxLen uint64) int {
	maxLen = min(maxLen, localSize, remoteSize)
	for i := range segments {
		s := &segments[i]
		if length := uint64(s.Len); length > maxLen || uint64(s.Local) > localSize-length || uint64(s.Remote) > remoteSize-length {
			return i
		}
	}
	return -1
}

func (qp *QP) segmentError(op Op, s Segment, mr *MR, remoteSize uint64) error {
	const cause = "%d bytes at %s offset %d do not lie within the %s's %d bytes"
	switch {
	case !inRange(s.Local, s.Len, uint64(mr.length)):
		return invalid(opPostSend, cause, s.Len, "local", s.Local, "MR", mr.length)
	case !inRange(s.Remote, s.Len, min(remoteSize, math.MaxInt64)):
		return invalid(opPostSend, cause, s.Len, "remote", s.Remote, "Remote", remoteSize)
	}
	return invalid(opPostSend, "the %v has %d bytes, and the device's limit is %d; split the segment", op, s.Len, qp.rules.maxRDMA)
}
