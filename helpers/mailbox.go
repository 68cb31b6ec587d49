package helpers

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
)

// These bound what a peer can make a link remember.
const (
	maxUnclaimedTags = 1 << 16
	maxSeenRuns      = 1 << 16
)

var errMailboxFull = fmt.Errorf("the peer sent more than %d different tags that nobody waited for, and later ones were dropped; "+
	"call Wait for each notice", maxUnclaimedTags)

// mailbox holds a link's notices from their arrival until a Wait claims them.
type mailbox struct {
	mu        sync.Mutex
	seen      seenSet
	unclaimed map[Tag]int
	dropped   bool
	changed   chan struct{} // made by the first to wait
}

func (m *mailbox) put(seq uint64, tag Tag) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !m.seen.add(seq):
		return
	case m.unclaimed == nil:
		m.unclaimed = map[Tag]int{tag: 1}
	case m.unclaimed[tag] == 0 && len(m.unclaimed) == maxUnclaimedTags:
		m.dropped = true
	default:
		m.unclaimed[tag]++
	}
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// claim uses up a notice. If there is none yet, it returns a channel that closes when
// it is worth asking again.
func (m *mailbox) claim(tag Tag) (changed <-chan struct{}, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch count := m.unclaimed[tag]; {
	case count > 1:
		m.unclaimed[tag]--
	case count == 1:
		delete(m.unclaimed, tag)
	case m.dropped:
		return nil, errMailboxFull
	default:
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		return m.changed, nil
	}
	return nil, nil
}

// seenSet is a set of sequence numbers, as sorted runs. Notices come nearly in order,
// so only one that was given up leaves a lasting gap.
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
