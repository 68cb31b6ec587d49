package engine

import (
	"math"
	"slices"
	"sync"

	"github.com/efa-go/verbs/efa"
)

// Segments is a transfer's own list of segments. None is empty, and those that are adjacent on
// both sides are merged, since a card is bound by its rate of requests.
type Segments struct {
	list   []efa.Segment
	bytes  int
	chunks int // how many requests of ChunkSize they make
	// pageSize is the length of each, if they are alike and each is one chunk. Otherwise it is zero.
	pageSize int
}

var segmentLists = sync.Pool{New: func() any { return new(Segments) }}

// Gather copies segments, and adds offset to each Local. If one lies outside localLen or remoteLen
// bytes, or makes their sum overflow, it returns nil and that one's index.
func (e *Engine) Gather(segments []efa.Segment, offset, localLen, remoteLen int) (*Segments, int) {
	s := segmentLists.Get().(*Segments)
	s.list = slices.Grow(s.list[:0], len(segments))[:len(segments)]
	pages := copyPages(s.list, segments, offset, localLen, remoteLen)
	if pages > 0 && pages == len(segments) && segments[0].Len <= e.ChunkSize && segments[0].Len <= math.MaxInt/pages {
		s.pageSize = segments[0].Len
		s.bytes = pages * s.pageSize
		s.chunks = pages
		return s, 0
	}
	if bad := s.merge(segments, offset, localLen, remoteLen); bad >= 0 {
		segmentLists.Put(s)
		return nil, bad
	}
	s.count(e.ChunkSize)
	return s, 0
}

// copyPages is the fast way, for a paged cache. It copies segments for as long as they are in
// bounds, equally long and not adjacent, and returns how many.
func copyPages(dst, segments []efa.Segment, offset, localLen, remoteLen int) int {
	if len(segments) == 0 {
		return 0
	}
	size := segments[0].Len
	if size <= 0 || size > localLen-offset || size > remoteLen {
		return 0
	}
	lastLocal, lastRemote := uint(localLen-offset-size), uint(remoteLen-size) // a negative offset is beyond these
	localEnd, remoteEnd := -1, -1
	dst = dst[:len(segments)]
	for i, s := range segments {
		if s.Len != size || uint(s.Local) > lastLocal || uint(s.Remote) > lastRemote || s.Local == localEnd && s.Remote == remoteEnd {
			return i
		}
		dst[i] = efa.Segment{Local: s.Local + offset, Remote: s.Remote, Len: size}
		localEnd = s.Local + size
		remoteEnd = s.Remote + size
	}
	return len(segments)
}

// merge fills the list from any segments. It returns the index of the first bad one, or -1.
func (s *Segments) merge(segments []efa.Segment, offset, localLen, remoteLen int) int {
	list, bytes := s.list[:0], 0
	localEnd, remoteEnd := -1, -1
	for i, next := range segments {
		switch {
		case next.Local|next.Remote|next.Len < 0 || next.Len > localLen-offset-next.Local || next.Len > remoteLen-next.Remote || next.Len > math.MaxInt-bytes:
			return i
		case next.Len == 0:
			continue
		case next.Local == localEnd && next.Remote == remoteEnd:
			list[len(list)-1].Len += next.Len
		default:
			list = append(list, efa.Segment{Local: next.Local + offset, Remote: next.Remote, Len: next.Len})
		}
		localEnd = next.Local + next.Len
		remoteEnd = next.Remote + next.Len
		bytes += next.Len
	}
	s.list = list
	s.bytes = bytes
	return -1
}

// count sets chunks and pageSize.
func (s *Segments) count(chunkSize int) {
	s.chunks = len(s.list)
	s.pageSize = 0
	alike := true
	for _, segment := range s.list {
		alike = alike && segment.Len == s.list[0].Len
		if segment.Len > chunkSize {
			s.chunks += (segment.Len - 1) / chunkSize
		}
	}
	if alike && s.chunks == len(s.list) && s.chunks > 0 {
		s.pageSize = s.list[0].Len
	}
}

// Chunks returns how many requests the segments make.
func (s *Segments) Chunks() int { return s.chunks }
