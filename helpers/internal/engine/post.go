package engine

import (
	"fmt"
	"slices"

	"github.com/efa-go/verbs/efa"
)

var errRegionClosed = fmt.Errorf("the local Region was closed: %w", efa.ErrClosed)

// queue is a list of transfers that wait for room. A transfer is in one at most.
type queue struct {
	first, last *Transfer
	len         int
}

func (q *queue) push(t *Transfer) {
	t.queue, t.prev = q, q.last
	if q.last == nil {
		q.first = t
	} else {
		q.last.next = t
	}
	q.last = t
	q.len++
}

// remove does nothing if q is nil.
func (q *queue) remove(t *Transfer) {
	if q == nil {
		return
	}
	if t.prev == nil {
		q.first = t.next
	} else {
		t.prev.next = t.next
	}
	if t.next == nil {
		q.last = t.prev
	} else {
		t.next.prev = t.prev
	}
	t.queue, t.prev, t.next = nil, nil, nil
	q.len--
}

// rotate returns the next of paths, round robin.
func (l *Link) rotate(paths []*path) *path {
	l.nextPath++
	return paths[l.nextPath%uint(len(paths))]
}

// pump gives the paths a batch each, round robin, until no work or no room is left.
func (l *Link) pump() {
	paths := l.usable()
	for full := 0; full < len(paths) && l.chunkQueue.len+l.messageQueue.len > 0; {
		if l.rotate(paths).fill(len(paths)) {
			full = 0
		} else {
			full++
		}
	}
}

// fill posts one batch on p, and reports whether it could. Messages go first. Transfers
// are served round robin, and each is spread over so many paths.
func (p *path) fill(paths int) bool {
	room := p.room()
	if room == 0 {
		return false
	}
	for t := p.link.messageQueue.first; t != nil; t = t.next {
		if t.mayUse(p) {
			t.postMessage(p)
			return true
		}
	}
	for t := p.link.chunkQueue.first; t != nil; t = t.next {
		if t.mayUse(p) {
			share := (t.spec.Chunks + t.inFlight + paths - 1) / paths
			return t.postChunks(p, min(room, batchSize, max(share, 1)))
		}
	}
	return false
}

// postMessage ends t instead if the peer has no room for its notice.
func (t *Transfer) postMessage(p *path) {
	l := t.link
	if t.message.Seq == 0 { // a repeat keeps its number, by which the peer knows it
		if l.flow.peerFull {
			t.abort(errPeerFull)
			p.probe() // a peer that has died never says that it has room
			return
		}
		l.noticesSent++
		t.message.Seq = l.noticesSent
	}
	t.message.Session = l.session
	l.messageQueue.remove(t)
	p.card.current.postMessage(p, t, &t.message)
}

// postChunks posts up to limit chunks of t, and sends t to the back of its queue. It
// reports false if p has too many bytes in flight for the first.
func (t *Transfer) postChunks(p *path, limit int) bool {
	q, cfg := p.card.current, &t.link.engine.cfg
	first, again := t.peek()
	local, remote := t.spec.Local.part(p.card.index, first.local), remotePart(&t.spec.Remote, p.remote, first.remote)
	b, id := q.newBatch()
	b.start, b.segments = chunk{local: local.start, remote: remote.start, position: first.position}, b.segments[:0]
	bytes, budget := 0, cfg.MaxInFlight-p.bytes
	if !again {
		bytes = t.cut(b, limit, budget, local.mr.Len(), int(remote.Len))
	} else if first.len <= budget {
		b.segments = append(b.segments, efa.Segment{Local: first.local - local.start, Remote: first.remote - remote.start, Len: first.len})
		bytes, t.returned = first.len, t.returned[:len(t.returned)-1]
	}
	if bytes == 0 {
		return false
	}
	t.spec.Chunks = max(0, t.spec.Chunks-len(b.segments))
	t.queue.remove(t)
	if t.position < t.spec.Len || len(t.returned) > 0 {
		t.link.chunkQueue.push(t)
	}

	var err error
	switch t.spec.Op {
	case efa.OpWrite:
		err = q.qp.PostWrites(id, p.dest, remote.Remote, local.mr, b.segments)
	case efa.OpRead:
		err = q.qp.PostReads(id, p.dest, remote.Remote, local.mr, b.segments)
	default: // the one byte of a Flush
		err = q.qp.PostSend(efa.Send(id, p.dest, efa.SGE{Addr: local.mr.Addr(), Length: 1, LKey: local.mr.LKey()}))
	}
	q.posted(p, t, bytes, err)
	return true
}

// peek returns the next chunk if that was given back, and else where the cursor stands.
func (t *Transfer) peek() (c chunk, again bool) {
	if n := len(t.returned); n > 0 {
		return t.returned[n-1], true
	}
	segments := *t.segments
	for t.offset == segments[t.segment].Len {
		t.segment, t.offset = t.segment+1, 0
	}
	s := &segments[t.segment]
	return chunk{local: t.spec.Offset + s.Local + t.offset, remote: s.Remote + t.offset, position: t.position}, false
}

// cut moves the cursor over up to limit chunks and budget bytes, which it puts in b and
// counts. It stops at a chunk that starts outside b's parts, which have the given lengths.
func (t *Transfer) cut(b *batch, limit, budget, localLen, remoteLen int) (bytes int) {
	segments, out, chunkSize := *t.segments, slices.Grow(b.segments, limit)[:limit], t.link.engine.cfg.ChunkSize
	localShift, remoteShift := t.spec.Offset-b.start.local, -b.start.remote
	i, offset, n := t.segment, t.offset, 0
	for n < len(out) && i < len(segments) {
		s := &segments[i]
		local, remote := s.Local+offset+localShift, s.Remote+offset+remoteShift
		length := min(s.Len-offset, chunkSize, localLen-local, remoteLen-remote)
		if local|remote < 0 || length <= 0 || length > budget-bytes {
			break
		}
		out[n] = efa.Segment{Local: local, Remote: remote, Len: length}
		n, bytes, offset = n+1, bytes+length, offset+length
		if offset == s.Len {
			i, offset = i+1, 0
		}
	}
	b.segments, t.segment, t.offset, t.position = out[:n], i, offset, t.position+bytes
	return bytes
}
