package engine

import (
	"slices"

	"github.com/efa-go/verbs/efa"
)

// postQueued offers the link's chunks to every path, round robin, until no work or no room is left.
func (l *Link) postQueued() {
	l.offerChunks(false)
	if l.pace.inFlight == 0 {
		l.offerChunks(true)
	}
}

func (l *Link) offerChunks(mustMove bool) {
	paths := l.usable()
	for full := 0; full < len(paths) && l.chunkQueue.Len() > 0; {
		l.nextPath++
		if paths[l.nextPath%uint(len(paths))].postBatch(mustMove) {
			full = 0
		} else {
			full++
		}
	}
}

// refill posts on p after some of its requests have ended. No other path has gained room by that.
func (p *path) refill() {
	l := p.link
	p.sampleIfDue()
	if p.index < len(l.usable()) {
		for l.chunkQueue.Len() > 0 && p.postBatch(false) {
			continue
		}
	}
	if l.chunkQueue.Len() > 0 && p.requests == 0 { // a slow path leaves the rest to the others
		l.markChanged()
	}
}

// postBatch posts one batch on p, and reports whether it could. Transfers take turns.
func (p *path) postBatch(mustMove bool) bool {
	l := p.link
	if !p.card.has(efa.OpRead) && !p.card.has(efa.OpWrite) {
		return false
	}
	allowed := p.allowance(mustMove)
	if allowed.requests == 0 {
		return false
	}
	t := p.nextTransfer()
	if t == nil {
		return false
	}
	target, generation, ok := l.protocol.Target(p.remote)
	if !ok {
		return false
	}

	q := p.card.current
	first := t.peek()
	local, remote := t.spec.Local.part(p.card.index, first.local), remotePart(&t.spec.Remote, p.remote, first.remote)
	b := q.nextBatch()
	b.start = chunk{local: local.start, remote: remote.start, position: first.position}
	bytes := t.fill(b, allowed, local.mr.Len(), int(remote.Len))
	if bytes == 0 {
		return false
	}
	_, id := q.newBatch(p, len(b.segments))
	b.transfer = t
	b.generation = generation
	t.posted(p, len(b.segments), bytes)

	dest := target.Via(p.ah)
	var err error
	if t.spec.Op == efa.OpWrite {
		err = q.QP.PostWrites(id, dest, remote.Remote, local.mr, b.segments)
	} else {
		err = q.QP.PostReads(id, dest, remote.Remote, local.mr, b.segments)
	}
	if err != nil {
		q.failPost(id, err)
	} else {
		q.startPolling()
	}
	return true
}

// nextTransfer returns the first queued transfer that may use p, or nil.
func (p *path) nextTransfer() *Transfer {
	for t := range p.link.chunkQueue.All {
		if t.mayUse(p) {
			return t
		}
	}
	return nil
}

// posted counts requests as in flight on p, and sends t to the back of its queue.
func (t *Transfer) posted(p *path, requests, bytes int) {
	l := t.link
	p.becomeBusy()
	if p.requests == 0 {
		p.pace.since = l.engine.now()
		p.pace.continued = false
	}
	p.addRequests(requests, bytes)
	t.inFlight += requests
	t.chunks = max(0, t.chunks-requests)
	t.queued -= bytes
	l.pace.queued -= bytes
	l.chunkQueue.Remove(&t.node)
	if t.queued > 0 {
		l.chunkQueue.Push(t, &t.node)
	}
}

// peek returns where the next chunk starts: one to retry, or else the cursor.
func (t *Transfer) peek() chunk {
	if n := len(t.retries); n > 0 {
		return t.retries[n-1]
	}
	s := &t.segments.list[t.segment]
	return chunk{local: s.Local + t.offset, remote: s.Remote + t.offset, position: t.position}
}

// fill gives b the next chunks, and returns their bytes. A batch has one MR on each side, of
// localLen and remoteLen bytes.
func (t *Transfer) fill(b *batch, allowed allowance, localLen, remoteLen int) int {
	b.pageSize = 0
	switch size := t.segments.pageSize; {
	case len(t.retries) > 0:
		return t.fillRetry(b, allowed)
	case size > 0 && size <= allowed.most && t.offset == 0 && t.oneMREach:
		return t.fillPages(b, allowed, size)
	}
	return t.fillChunks(b, allowed, localLen, remoteLen)
}

func (t *Transfer) fillRetry(b *batch, allowed allowance) int {
	last := len(t.retries) - 1
	c := t.retries[last]
	switch {
	case c.len <= allowed.most:
		t.retries = t.retries[:last]
	case allowed.mayCut:
		head, tail := c.cut(allowed.most)
		c = head
		t.retries[last] = tail
	default:
		return 0
	}
	b.own = append(b.own[:0], efa.Segment{Local: c.local - b.start.local, Remote: c.remote - b.start.remote, Len: c.len})
	b.segments = b.own
	return c.len
}

// fillPages posts from the transfer's own list, with no work for each page.
func (t *Transfer) fillPages(b *batch, allowed allowance, size int) int {
	n := min(allowed.requests, len(t.segments.list)-t.segment)
	if n*size > min(allowed.most, allowed.enough) {
		n = min(n, allowed.most/size, (allowed.enough-1)/size+1)
	}
	b.segments = t.segments.list[t.segment:][:n]
	b.pageSize = size
	t.segment += n
	t.position += n * size
	return n * size
}

// fillChunks stops at a chunk that starts outside the batch's MRs.
func (t *Transfer) fillChunks(b *batch, allowed allowance, localLen, remoteLen int) (bytes int) {
	segments, chunkSize := t.segments.list, t.link.engine.ChunkSize
	if allowed.mayCut {
		chunkSize = min(chunkSize, allowed.most)
	}
	out := slices.Grow(b.own[:0], allowed.requests)
	for len(out) < allowed.requests && t.segment < len(segments) && bytes < allowed.enough {
		s := &segments[t.segment]
		local, remote := s.Local+t.offset-b.start.local, s.Remote+t.offset-b.start.remote
		length := min(s.Len-t.offset, chunkSize, localLen-local, remoteLen-remote)
		if local|remote < 0 || length <= 0 || length > allowed.most-bytes {
			break
		}
		out = append(out, efa.Segment{Local: local, Remote: remote, Len: length})
		bytes += length
		t.offset += length
		if t.offset == s.Len {
			t.segment++
			t.offset = 0
		}
	}
	b.own = out
	b.segments = out
	t.position += bytes
	return bytes
}
