package helpers

import (
	"maps"
	"reflect"
	"slices"
	"sync"
)

// maxKeptLinks bounds the address handles that a Transport holds between broadcasts.
const maxKeptLinks = 8

// broadcastState is what a Transport remembers from one broadcast to the next.
type broadcastState struct {
	mu sync.Mutex
	// links are not in use. The oldest is first.
	links []*chainLink
	// seen has the ranks that have been in the group of store.
	store Store
	seen  map[int]bool
}

// chainLink is a link between a parent and a child.
type chainLink struct {
	*Link
	role linkRole
	// id is random, and the same at both ends. Ranks may be other processes in another group.
	id uint64
	// uses counts its edges, so that an earlier one's notices can be told.
	uses uint32
}

type linkRole struct {
	peer     int
	isParent bool // the peer is
}

// takeLink returns the link that was kept for a role, or nil.
func (s *broadcastState) takeLink(role linkRole) *chainLink {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.links, func(l *chainLink) bool { return l.role == role })
	if i < 0 {
		return nil
	}
	link := s.links[i]
	s.links = slices.Delete(s.links, i, i+1)
	return link
}

// keepLink returns the link that makes room for it, or nil. The caller closes that.
func (s *broadcastState) keepLink(link *chainLink) (oldest *chainLink) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.links) == maxKeptLinks {
		oldest = s.links[0]
		s.links = slices.Delete(s.links, 0, 1)
	}
	s.links = append(s.links, link)
	return oldest
}

func (l *chainLink) close() error {
	if l == nil {
		return nil
	}
	return l.Close()
}

// ranksSeen returns the ranks that were given to see, if no other store has been since.
func (s *broadcastState) ranksSeen(store Store) map[int]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isOf(store) {
		s.store = store
		s.seen = map[int]bool{}
	}
	return maps.Clone(s.seen)
}

func (s *broadcastState) see(store Store, rank int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isOf(store) {
		s.seen[rank] = true
	}
}

func (s *broadcastState) isOf(store Store) bool {
	return reflect.ValueOf(store).Comparable() && store == s.store
}
