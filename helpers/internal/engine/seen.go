package engine

import (
	"cmp"
	"slices"
)

// maxSeenRuns bounds what a peer can make a link remember.
const maxSeenRuns = 1 << 16

// seenSet is a set of sequence numbers, as sorted runs. Notices come nearly in order,
// so only one that its sender gave up on leaves a lasting gap.
type seenSet []seenRun

type seenRun struct{ first, last uint64 }

// add reports whether seq is new. When the runs grow too many, the oldest gap counts as seen.
func (s *seenSet) add(seq uint64) bool {
	runs := *s
	i, _ := slices.BinarySearchFunc(runs, seq, func(r seenRun, seq uint64) int { return cmp.Compare(r.last, seq) })
	if i < len(runs) && runs[i].first <= seq {
		return false
	}
	runs = slices.Insert(runs, i, seenRun{seq, seq})
	if i+1 < len(runs) && runs[i+1].first-1 == seq {
		runs = runs.mergeWithNext(i)
	}
	if i > 0 && runs[i-1].last+1 == seq {
		runs = runs.mergeWithNext(i - 1)
	}
	if len(runs) > maxSeenRuns {
		runs[1].first = runs[0].first
		runs = runs[1:] // mergeWithNext would move them all
	}
	*s = runs
	return true
}

func (s seenSet) mergeWithNext(i int) seenSet {
	s[i].last = s[i+1].last
	return slices.Delete(s, i+1, i+2)
}
