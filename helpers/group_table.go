package helpers

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

// What one rank other than 0 may hold at a time.
const (
	maxRankKeys    = 1 << 18
	maxRankBytes   = 256 << 20
	maxRankWatches = 1024
)

// groupTable holds the keys and the watches of a group, at rank 0.
type groupTable struct {
	mu      sync.Mutex
	entries map[string]groupEntry
	// keys has those of entries in order, so that a listing costs no more than it finds.
	keys []string
	// watches are by prefix, so that a change costs nothing for those that it does not match.
	watches map[string]map[groupWatch]bool
	// finished has the ranks that have made a call and closed. No call could pair with one that came
	// back, and it most likely wants the job's next group, which rank 0 has yet to open.
	finished map[int]bool
}

// groupMember is a rank that is in the group.
type groupMember struct {
	rank int
	// send does not block.
	send     func(frame)
	keys     map[string]bool
	bytes    int
	prefixes map[uint64]string // of its watches, by id
	// called is set once it has put a key under its rankPrefix, as each collective call does.
	called bool
}

// groupEntry is what a watch is sent for a key. One with no owner is the presence key of a rank
// that has left.
type groupEntry struct {
	owner *groupMember
	event frame
}

type groupWatch struct {
	member *groupMember
	id     uint64
}

func (w groupWatch) send(event frame) {
	event.id = w.id
	w.member.send(event)
}

func newGroupTable() *groupTable {
	return &groupTable{
		entries:  map[string]groupEntry{},
		watches:  map[string]map[groupWatch]bool{},
		finished: map[int]bool{},
	}
}

// admit returns nil if the rank is taken.
func (t *groupTable) admit(rank int, send func(frame)) *groupMember {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.entries[presenceKey(rank)].owner != nil {
		return nil
	}
	m := &groupMember{rank: rank, send: send, keys: map[string]bool{}, prefixes: map[uint64]string{}}
	t.change(m, frame{kind: frameSet, key: presenceKey(rank)})
	return m
}

func (t *groupTable) remove(m *groupMember, why leftError) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id := range m.prefixes {
		t.unwatch(m, id)
	}
	for key := range m.keys {
		t.change(nil, leftFrame(frameGone, key, why))
	}
	t.finished[m.rank] = m.called && why.closed
}

func (t *groupTable) hasFinished(rank int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.finished[rank]
}

// absent returns the ranks that have left, and those that never came.
func (t *groupTable) absent(size int) (left, missing []int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for rank := range size {
		entry, came := t.entries[presenceKey(rank)]
		if !came {
			missing = append(missing, rank)
		} else if entry.owner == nil {
			left = append(left, rank)
		}
	}
	return left, missing
}

// handle answers a request of m.
func (t *groupTable) handle(m *groupMember, request frame) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch request.kind {
	case framePut:
		m.send(t.put(m, request))
	case frameDelete:
		if m.keys[request.key] && request.key != presenceKey(m.rank) {
			t.change(nil, frame{kind: frameGone, key: request.key})
		}
		m.send(frame{kind: frameDone, id: request.id})
	case frameWatch:
		t.watch(m, request)
	case frameUnwatch:
		t.unwatch(m, request.id)
	default:
		return errBadFrame
	}
	return nil
}

// put returns the answer.
func (t *groupTable) put(m *groupMember, request frame) frame {
	answer := frame{kind: frameDone, id: request.id}
	old := t.entries[request.key]
	rank, isPresence := presenceRank(request.key)
	tooMany := old.owner == nil && len(m.keys) >= maxRankKeys
	tooLarge := m.bytes-len(old.event.value)+len(request.value) > maxRankBytes
	switch {
	case old.owner != nil && old.owner != m, isPresence && rank != m.rank:
		answer.status = statusExists
		answer.value = fmt.Appendf(nil, "the key %q belongs to another rank", request.key)
	case m.rank != 0 && (tooMany || tooLarge):
		answer.value = fmt.Appendf(nil, "a rank may keep %d keys and %d MiB in the store; delete some, or move data with a transfer",
			maxRankKeys, maxRankBytes>>20)
	default:
		m.called = m.called || strings.HasPrefix(request.key, rankPrefix(m.rank))
		t.change(m, frame{kind: frameSet, key: request.key, value: request.value})
	}
	return answer
}

// change gives a key to owner, or with nil removes it, and tells the watches.
func (t *groupTable) change(owner *groupMember, event frame) {
	key := event.key
	if old := t.entries[key]; old.owner != nil {
		delete(old.owner.keys, key)
		old.owner.bytes -= len(old.event.value)
	}
	if owner != nil {
		owner.keys[key] = true
		owner.bytes += len(event.value)
	}
	at, found := slices.BinarySearch(t.keys, key)
	if _, isPresence := presenceRank(key); owner != nil || isPresence {
		t.entries[key] = groupEntry{owner, event}
		if !found {
			t.keys = slices.Insert(t.keys, at, key)
		}
	} else {
		delete(t.entries, key)
		t.keys = slices.Delete(t.keys, at, at+1)
	}
	for length := range len(key) + 1 {
		for w := range t.watches[key[:length]] {
			w.send(event)
		}
	}
}

func (t *groupTable) watch(m *groupMember, request frame) {
	w, prefix := groupWatch{m, request.id}, request.key
	t.unwatch(m, w.id)
	if m.rank != 0 && len(m.prefixes) >= maxRankWatches {
		w.send(frame{kind: frameDone, value: fmt.Appendf(nil, "a rank may have %d watches at a time", maxRankWatches)})
		return
	}
	m.prefixes[w.id] = prefix
	if t.watches[prefix] == nil {
		t.watches[prefix] = map[groupWatch]bool{}
	}
	t.watches[prefix][w] = true

	first, _ := slices.BinarySearch(t.keys, prefix)
	for _, key := range t.keys[first:] {
		if !strings.HasPrefix(key, prefix) {
			break
		}
		w.send(t.entries[key].event)
	}
	w.send(frame{kind: frameListed})
}

func (t *groupTable) unwatch(m *groupMember, id uint64) {
	prefix := m.prefixes[id]
	delete(m.prefixes, id)
	delete(t.watches[prefix], groupWatch{m, id})
	if len(t.watches[prefix]) == 0 {
		delete(t.watches, prefix)
	}
}
