package srdnet

import (
	"slices"
	"sort"
	"sync"
)

const (
	pageSize = 16 << 10
	// maxGaps is more than a correct peer can leave: one for each of its sends in flight, and
	// one for each receive here whose completion is late.
	maxGaps = 1024
	// keptSpans is the longest list of spans that an idle connection keeps for reuse.
	keptSpans = 128
)

type page [pageSize]byte

var pagePool = sync.Pool{New: func() any { return new(page) }}

// span is the bytes of a stream from start up to end.
type span struct{ start, end uint64 }

// reassembly puts an incoming stream in order, and holds it until it is read. Its offsets
// count from the start of the stream.
type reassembly struct {
	window   uint64
	pages    []*page // a ring that covers the window; nil where no unread byte lies
	consumed uint64  // all before it has been read
	arrived  uint64  // all before it has arrived
	early    []span  // what has arrived after a gap: in order, and none touching another
	ended    bool    // the stream's length is known
	length   uint64
}

func newReassembly(window int) reassembly {
	return reassembly{window: uint64(window), pages: make([]*page, window/pageSize+2)}
}

func (r *reassembly) limit() uint64  { return r.consumed + r.window }
func (r *reassembly) readable() bool { return r.consumed < r.arrived }
func (r *reassembly) complete() bool { return r.ended && r.arrived == r.length }

// highest is the end of the furthest bytes that have arrived.
func (r *reassembly) highest() uint64 {
	if n := len(r.early); n > 0 {
		return r.early[n-1].end
	}
	return r.arrived
}

func (r *reassembly) pageAt(offset uint64) **page {
	return &r.pages[offset/pageSize%uint64(len(r.pages))]
}

// put stores the payload of one message, which may be early or a repeat. It reports false,
// and changes nothing, for one that no correct peer sends.
func (r *reassembly) put(offset uint64, data []byte, last bool) bool {
	end := offset + uint64(len(data))
	switch {
	case end < offset || end > r.limit(),
		r.ended && (end > r.length || last && end != r.length),
		last && end < r.highest():
		return false
	}
	if start := max(offset, r.arrived); start < end {
		if !r.mark(span{start, end}) {
			return false
		}
		r.store(start, data[start-offset:])
	}
	if last {
		r.ended = true
		r.length = end
	}
	return true
}

// mark records that s has arrived, unless that leaves too many gaps.
func (r *reassembly) mark(s span) bool {
	first := sort.Search(len(r.early), func(i int) bool { return r.early[i].end >= s.start })
	next := first
	for ; next < len(r.early) && r.early[next].start <= s.end; next++ {
		s = span{min(s.start, r.early[next].start), max(s.end, r.early[next].end)}
	}
	switch {
	case s.start == r.arrived:
		r.arrived = s.end
		r.early = slices.Delete(r.early, 0, next)
		if len(r.early) == 0 && cap(r.early) > keptSpans {
			r.early = nil
		}
	case first == next && len(r.early) == maxGaps:
		return false
	default:
		r.early = slices.Replace(r.early, first, next, s)
	}
	return true
}

func (r *reassembly) store(offset uint64, data []byte) {
	for len(data) > 0 {
		p := r.pageAt(offset)
		if *p == nil {
			*p = pagePool.Get().(*page)
		}
		n := copy((*p)[offset%pageSize:], data)
		offset += uint64(n)
		data = data[n:]
	}
}

// read moves out as many bytes as are in order and fit, and frees the pages that it empties.
func (r *reassembly) read(dst []byte) int {
	dst = dst[:min(uint64(len(dst)), r.arrived-r.consumed)]
	for rest := dst; len(rest) > 0; {
		p := r.pageAt(r.consumed)
		n := copy(rest, (*p)[r.consumed%pageSize:])
		r.consumed += uint64(n)
		rest = rest[n:]
		if r.consumed%pageSize == 0 || r.consumed == r.highest() {
			pagePool.Put(*p)
			*p = nil
		}
	}
	return len(dst)
}

// free drops the unread bytes, and reports whether there were any. Neither put nor read
// may follow.
func (r *reassembly) free() (unread bool) {
	unread = r.consumed < r.highest()
	r.pages = nil
	r.early = nil
	return unread
}
