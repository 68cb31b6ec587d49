package engine

import (
	"fmt"
	"slices"

	"github.com/efa-go/verbs/efa"
)

var errRegionClosed = fmt.Errorf("the local Region was closed: %w", efa.ErrClosed)

// nextOf returns the next of paths, round robin.
func (l *Link) nextOf(paths []*path) *path {
	l.nextPath++
	return paths[l.nextPath%uint(len(paths))]
}

// postQueued posts a batch on each path, round robin, until no work or no room is left.
func (l *Link) postQueued() {
	paths := l.usable()
	for full := 0; full < len(paths) && l.chunkQueue.len+l.messageQueue.len > 0; {
		if l.nextOf(paths).postBatch(len(paths)) {
			full = 0
		} else {
			full++
		}
	}
}

// postBatch posts one batch on p, and reports whether it could. Messages go first, and then
// transfers, round robin. A batch is at most an even share of its transfer among the given
// number of paths, so that a short transfer uses them all.
func (p *path) postBatch(paths int) bool {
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

// postMessage posts t's message on p, or ends t if the peer's mailbox is full.
func (t *Transfer) postMessage(p *path) {
	l := t.link
	if t.message.Seq == 0 { // a retry keeps its number, so that the peer can drop a duplicate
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
		bytes = t.nextChunks(b, limit, budget, local.mr.Len(), int(remote.Len))
	} else if first.len <= budget {
		b.segments = append(b.segments, efa.Segment{Local: first.local - local.start, Remote: first.remote - remote.start, Len: first.len})
		bytes, t.retries = first.len, t.retries[:len(t.retries)-1]
	}
	if bytes == 0 {
		return false
	}
	t.spec.Chunks = max(0, t.spec.Chunks-len(b.segments))
	t.queue.remove(t)
	if t.position < t.spec.Len || len(t.retries) > 0 {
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

// peek returns the next chunk to retry, if there is one. Otherwise it returns the cursor's
// offsets, with no length.
func (t *Transfer) peek() (c chunk, again bool) {
	if n := len(t.retries); n > 0 {
		return t.retries[n-1], true
	}
	segments := *t.segments
	for t.offset == segments[t.segment].Len {
		t.segment, t.offset = t.segment+1, 0
	}
	s := &segments[t.segment]
	return chunk{local: t.spec.Offset + s.Local + t.offset, remote: s.Remote + t.offset, position: t.position}, false
}

// nextChunks fills b with up to limit chunks and budget bytes from the cursor on, and returns
// their bytes. A batch has one MR on each side, of localLen and remoteLen bytes, so it stops
// at a chunk that starts outside them.
func (t *Transfer) nextChunks(b *batch, limit, budget, localLen, remoteLen int) (bytes int) {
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
