package helpers

import (
	"iter"
	"slices"
	"sync"
)

// chunk is the number of a piece of a job, from zero.
type chunk int

// schedule hands out the chunks of a job to the paths that ask. Its size does not grow
// with the job's: a chunk below next has arrived, unless it is in flight or returned.
type schedule struct {
	length, chunkSize int

	mu         sync.Mutex
	next, end  chunk
	returned   []chunk
	unfinished int // chunks
	done       int // bytes
	workers    int
}

func newSchedule(length, chunkSize int) *schedule {
	count := length / chunkSize
	if length%chunkSize != 0 {
		count++
	}
	return &schedule{length: length, chunkSize: chunkSize, end: chunk(count), unfinished: count}
}

func (s *schedule) span(c chunk) Range {
	offset := int(c) * s.chunkSize
	return Range{offset, min(s.chunkSize, s.length-offset)}
}

// enlist returns how many of the idle paths have something to do, and counts them in.
func (s *schedule) enlist(idle int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == s.end && len(s.returned) == 0 {
		return 0
	}
	n := max(0, min(idle, s.unfinished-s.workers))
	s.workers += n
	return n
}

// take fills as much of dst as it should, for a worker that holds some chunks already.
// None gets more than an even share of what is left, so that a short job is striped too.
func (s *schedule) take(dst []chunk, holds int) []chunk {
	s.mu.Lock()
	defer s.mu.Unlock()
	share := (s.unfinished-1)/s.workers + 1
	dst = dst[:max(0, min(len(dst), share-holds, len(s.returned)+int(s.end-s.next)))]
	for i := range dst {
		if last := len(s.returned) - 1; last >= 0 {
			dst[i], s.returned = s.returned[last], s.returned[:last]
		} else {
			dst[i] = s.next
			s.next++
		}
	}
	return dst
}

func (s *schedule) finish(chunks, bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unfinished -= chunks
	s.done += bytes
}

// leave counts a worker out, and takes back the chunks that it did not finish.
func (s *schedule) leave(chunks iter.Seq[chunk]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workers--
	s.returned = slices.AppendSeq(s.returned, chunks)
}

func (s *schedule) bytesDone() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.done
}

// arrived lists what is in place, once every worker has left.
func (s *schedule) arrived() (ranges []Range) {
	var from chunk
	for _, gap := range append(slices.Sorted(slices.Values(s.returned)), s.next) {
		if gap > from {
			first, last := s.span(from), s.span(gap-1)
			ranges = append(ranges, Range{first.Offset, last.Offset + last.Len - first.Offset})
		}
		from = gap + 1
	}
	return ranges
}
