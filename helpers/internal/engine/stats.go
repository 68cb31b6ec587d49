package engine

import "github.com/efa-go/verbs/efa"

// Stats are a card's counts. See helpers.DeviceStats.
type Stats struct {
	Device                  string
	Writes, Reads, Sends    OpStats
	Probes, Errors, Retries int64
	InFlight, Queued        int
}

// OpStats counts the requests of one operation that succeeded.
type OpStats struct{ Requests, Bytes int64 }

func (s *Stats) count(op efa.Op, requests, bytes int) {
	counts := &s.Sends
	switch op {
	case efa.OpWrite:
		counts = &s.Writes
	case efa.OpRead:
		counts = &s.Reads
	}
	counts.Requests += int64(requests)
	counts.Bytes += int64(bytes)
}

// Stats returns the counts of each card.
func (e *Engine) Stats() []Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	all := make([]Stats, len(e.cards))
	for i, c := range e.cards {
		all[i] = c.stats
		all[i].Device = c.dev.Name()
		for _, q := range c.queues() {
			all[i].InFlight += q.inFlight
		}
	}
	for _, l := range e.active {
		queued := l.messageQueue.len
		for t := l.chunkQueue.first; t != nil; t = t.next {
			queued += t.spec.Chunks
		}
		for i, p := range l.paths[:l.paired] {
			all[p.card.index].Queued += (queued + l.paired - 1 - i) / l.paired
		}
	}
	return all
}

// PathStatus is helpers.PathStatus.
type PathStatus struct {
	Device string
	Peer   efa.GID
	Bytes  int64
	Err    error
	Down   bool
}

// Paths describes the paired paths.
func (l *Link) Paths() []PathStatus {
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	all := make([]PathStatus, l.paired)
	for i, p := range l.paths[:l.paired] {
		all[i] = PathStatus{p.card.dev.Name(), p.peerGID(), p.moved, p.err, p.health == down}
	}
	return all
}
