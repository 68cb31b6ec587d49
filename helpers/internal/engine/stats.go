package engine

import "github.com/efa-go/verbs/efa"

// Counts is what a card has done. The constants below index it.
type Counts [Queued + 1]int64

// helpers.DeviceStats says what each counts.
const (
	Writes = iota
	WriteBytes
	Reads
	ReadBytes
	Notices
	Probes
	Errors
	Retries
	Fences
	InFlight
	Queued
)

// Counts returns those of each card.
func (e *Engine) Counts() []Counts {
	e.mu.Lock()
	defer e.mu.Unlock()
	all := make([]Counts, len(e.cards))
	for i, c := range e.cards {
		all[i] = c.counts
		for q := range c.queues {
			all[i][InFlight] += int64(q.inFlight)
		}
	}
	for _, l := range e.active {
		queued := 0
		for t := range l.chunkQueue.All {
			queued += max(t.chunks, 1)
		}
		for i, p := range l.paths[:l.paired] {
			all[p.card.index][Queued] += int64((queued + l.paired - 1 - i) / l.paired)
		}
	}
	return all
}

// VisitPaths describes each paired path. It calls visit under the lock.
func (l *Link) VisitPaths(visit func(device string, peer efa.GID, bytes int64, latest error, down bool)) {
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	for _, p := range l.paths[:l.paired] {
		visit(p.card.dev.Name(), p.peerGID(), p.moved, p.err, p.health == down)
	}
}
