//go:build bench

package main

// Each way of building requests has its own loop, as it would in a program.

import "github.com/efa-go/verbs/efa"

func (l *goLoop) dest(qp *efa.QP) efa.Dest { return efa.Dest{AH: l.ah, QPN: qp.Num(), QKey: qkey} }

func (l *goLoop) postInPlace(qp *efa.QP) {
	if l.op != opWrite {
		l.postOtherOp(qp)
		return
	}
	sends, to, base, lkey, rkey := l.sends, l.dest(qp), l.mr.Addr(), l.mr.LKey(), l.mr.RKey()
	for first := 0; first < l.perQP; first += len(sends) {
		for i, p := range scattered[first:][:len(sends)] {
			sends[i].SetWrite(uint64(first+i), to, efa.Remote{Addr: base + uint64(p.target), Len: messageSize, RKey: rkey},
				efa.SGE{Addr: base + uint64(p.source), Length: messageSize, LKey: lkey})
		}
		l.note(qp.PostSend(sends...))
	}
}

func (l *goLoop) postOtherOp(qp *efa.QP) {
	sends, to, buf, base, lkey, rkey := l.sends, l.dest(qp), l.mr.Bytes(), l.mr.Addr(), l.mr.LKey(), l.mr.RKey()
	for first := 0; first < l.perQP; first += len(sends) {
		places := scattered[first:][:len(sends)]
		switch l.op {
		case opRead:
			for i, p := range places {
				sends[i].SetRead(uint64(first+i), to, efa.Remote{Addr: base + uint64(p.source), Len: messageSize, RKey: rkey},
					efa.SGE{Addr: base + uint64(p.target), Length: messageSize, LKey: lkey})
			}
		case opInline:
			for i, p := range places {
				wr := &sends[i]
				wr.ID = uint64(first + i)
				wr.Flags = efa.SendSignaled
				wr.Dest = to
				wr.Inline = buf[p.source%inlineSpan:][:inlineSize]
			}
		default:
			for i, p := range places {
				sends[i].SetSend(uint64(first+i), to, efa.SGE{Addr: base + uint64(p.source), Length: messageSize, LKey: lkey})
			}
		}
		l.note(qp.PostSend(sends...))
	}
}

func (l *goLoop) postSegments(qp *efa.QP) {
	segments, to, remote := l.segments, l.dest(qp), l.mr.Remote()
	for first := 0; first < l.perQP; first += len(segments) {
		for i, p := range scattered[first:][:len(segments)] {
			segments[i] = efa.Segment{Local: int(p.source), Remote: int(p.target), Len: messageSize}
		}
		l.note(qp.PostWrites(uint64(first), to, remote, l.mr, segments))
	}
}

func (l *goLoop) postSliced(qp *efa.QP) {
	sends, to, mr, remote := l.sends, l.dest(qp), l.mr, l.mr.Remote()
	for first := 0; first < l.perQP; first += len(sends) {
		for i, p := range scattered[first:][:len(sends)] {
			src, err := mr.SGE(int(p.source), messageSize)
			l.note(err)
			dst, err := remote.Slice(int(p.target), messageSize)
			l.note(err)
			sends[i].SetWrite(uint64(first+i), to, dst, src)
		}
		l.note(qp.PostSend(sends...))
	}
}

func (l *goLoop) postByValue(qp *efa.QP) {
	sends, to, base, lkey, rkey := l.sends, l.dest(qp), l.mr.Addr(), l.mr.LKey(), l.mr.RKey()
	for first := 0; first < l.perQP; first += len(sends) {
		for i, p := range scattered[first:][:len(sends)] {
			sends[i] = efa.Write(uint64(first+i), to, efa.Remote{Addr: base + uint64(p.target), Len: messageSize, RKey: rkey},
				efa.SGE{Addr: base + uint64(p.source), Length: messageSize, LKey: lkey})
		}
		l.note(qp.PostSend(sends...))
	}
}

func (l *goLoop) postToTwo(qp *efa.QP) {
	sends, to, base, lkey, rkey := l.sends, l.dest(qp), l.mr.Addr(), l.mr.LKey(), l.mr.RKey()
	other := to.QPN ^ l.otherQPN
	for first := 0; first < l.perQP; first += len(sends) {
		for i, p := range scattered[first:][:len(sends)] {
			to.QPN ^= other
			sends[i].SetWrite(uint64(first+i), to, efa.Remote{Addr: base + uint64(p.target), Len: messageSize, RKey: rkey},
				efa.SGE{Addr: base + uint64(p.source), Length: messageSize, LKey: lkey})
		}
		l.note(qp.PostSend(sends...))
	}
}

func (l *goLoop) postRecvs() {
	recvs, qp, base, lkey := l.recvs, l.queuePairs[0], l.mr.Addr(), l.mr.LKey()
	for first := 0; first < l.perQP; first += len(recvs) {
		for i, p := range scattered[first:][:len(recvs)] {
			recvs[i].ID = uint64(first + i)
			recvs[i].SetSGEs(efa.SGE{Addr: base + uint64(p.target), Length: messageSize, LKey: lkey})
		}
		l.note(qp.PostRecv(recvs...))
	}
}
