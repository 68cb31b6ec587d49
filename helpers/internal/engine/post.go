package engine

import (
	"fmt"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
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
	room := min(p.room(), batchSize)
	if room == 0 {
		return false
	}
	l, e := p.link, p.link.engine
	batch, n := e.batch[:room], 0
	for t := l.messageQueue.first; t != nil && n < room; {
		next := t.next
		if t.mayUse(p) && t.addMessage(p, &batch[n], &e.inline[n]) {
			n++
		}
		t = next
	}
	for t, left := l.chunkQueue.first, l.chunkQueue.len; left > 0 && n < room; left-- {
		next := t.next
		if t.mayUse(p) {
			share := max(1, (t.spec.Chunks+t.inFlight+paths-1)/paths)
			added, full := t.addChunks(p, batch[n:min(room, n+share)])
			if n += added; full {
				break
			}
		}
		t = next
	}
	if n == 0 {
		return false
	}
	p.send(batch[:n])
	if p.requests == 0 {
		p.card.busyPaths++
	}
	p.requests += n
	return true
}

// addMessage makes the request for t's message, or ends t if the peer has no room for it.
func (t *Transfer) addMessage(p *path, wr *efa.SendWR, buf *[wire.MessageSize]byte) bool {
	l := t.link
	if t.message.Seq == 0 { // a repeat keeps its number, by which the peer knows it
		if l.flow.peerFull {
			t.abort(errPeerFull)
			return false
		}
		l.noticesSent++
		t.message.Seq = l.noticesSent
	}
	t.message.Session = l.session
	*wr = efa.SendWR{ID: p.card.current.add(p, t, chunk{}), Flags: efa.SendSignaled, Dest: p.dest, Inline: t.message.Encode(buf)}
	t.inFlight++
	l.messageQueue.remove(t)
	return true
}

// addChunks makes requests for t's next chunks, and sends t to the back of its queue. It
// returns how many, and whether the path's limit on bytes kept it from making more.
func (t *Transfer) addChunks(p *path, wrs []efa.SendWR) (n int, full bool) {
	if t.spec.Local.Closed() { // its keys may be another region's by now
		t.cancel(errRegionClosed)
		return 0, false
	}
	cfg, q, op := &t.link.engine.cfg, p.card.current, t.spec.Op
	segments, budget := *t.segments, cfg.MaxInFlight-p.bytes
	var local, remote part
	for ; n < len(wrs); n++ {
		var c chunk
		again := len(t.returned) > 0
		if again {
			c = t.returned[len(t.returned)-1]
		} else if t.position < t.spec.Len {
			for t.offset == segments[t.segment].Len {
				t.segment, t.offset = t.segment+1, 0
			}
			s := &segments[t.segment]
			c = chunk{t.spec.Offset + s.Local + t.offset, s.Remote + t.offset, t.position, min(s.Len-t.offset, cfg.ChunkSize)}
		} else {
			break
		}

		if !local.holds(c.local) {
			local = t.spec.Local.part(p.card.index, c.local)
		}
		if !remote.holds(c.remote) {
			remote = remotePart(&t.spec.Remote, p.remote, c.remote)
		}
		c.len = min(c.len, local.end-c.local, remote.end-c.remote)
		if full = c.len > budget; full {
			break
		}
		budget -= c.len
		if again {
			t.returned = t.returned[:len(t.returned)-1]
		} else {
			t.offset, t.position = t.offset+c.len, t.position+c.len
		}

		id, wr := q.add(p, t, c), &wrs[n]
		sge := efa.SGE{Addr: local.base + uint64(c.local), Length: uint32(c.len), LKey: local.key}
		wr.SetWrite(id, p.dest, efa.Remote{Addr: remote.base + uint64(c.remote), Len: uint64(c.len), RKey: remote.key}, sge)
		wr.Op = op // the others have the same fields
	}
	p.bytes = cfg.MaxInFlight - budget
	t.inFlight, t.spec.Chunks = t.inFlight+n, max(0, t.spec.Chunks-n)
	if n > 0 {
		t.queue.remove(t)
		if t.position < t.spec.Len || len(t.returned) > 0 {
			t.link.chunkQueue.push(t)
		}
	}
	return n, full
}
