package protocol

import (
	"slices"
	"sort"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

// ranges is a set of numbers, as sorted ranges with gaps between them. A set of closed numbers
// so takes one range more than there are open ones, at most.
type ranges []wire.Range

// search returns the index of the first range that ends at or after n.
func (s ranges) search(n uint64) int {
	return sort.Search(len(s), func(i int) bool { return s[i].Last >= n })
}

func (s ranges) contains(n uint64) bool {
	i := s.search(n)
	return i < len(s) && s[i].First <= n
}

// add ignores an empty range, and zero, which is nothing's number.
func (s *ranges) add(r wire.Range) {
	r.First = max(r.First, 1)
	if r.First > r.Last {
		return
	}
	from := s.search(r.First - 1)
	to := from
	for ; to < len(*s) && (*s)[to].First-1 <= r.Last; to++ {
		r.First = min(r.First, (*s)[to].First)
		r.Last = max(r.Last, (*s)[to].Last)
	}
	*s = slices.Replace(*s, from, to, r)
}
