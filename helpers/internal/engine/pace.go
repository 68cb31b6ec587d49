package engine

import (
	"slices"
	"time"
)

const (
	// cardBytes is the most bytes in flight on a card, apart from those of stalled paths. A notice
	// waits behind them.
	cardBytes = 32 << 20
	// leastChunk is what a path with nothing in flight may always post, so that its own
	// completions bring it more. No chunk is cut shorter for the sake of pace.
	leastChunk = 32 << 10

	// A path keeps in flight what it moves in horizon, and extraBytes. Its requests then end well
	// before it looks stalled, or a cancel must destroy their QP. The extra lets a small window
	// catch up with a large one on the same card. Until its rate is known, a path has firstWindow.
	horizon     = 100 * time.Millisecond
	extraBytes  = 256 << 10
	firstWindow = 1 << 20

	// A rate is sampled when a path runs empty, or has moved sampleBytes over sampleTime.
	sampleBytes = 256 << 10
	sampleTime  = time.Millisecond
	// resampleTime is how often a slow path gets a chunk that its share would not give it.
	resampleTime = 250 * time.Millisecond

	// Paths within equalSpeed of the best count as equal, as rates are noisy. One below slowSpeed is slow.
	equalSpeed = 0.8
	slowSpeed  = 0.5
)

// pathPace measures a path's rate over the time that it has requests in flight.
type pathPace struct {
	since     instant // the start of this sample
	moved     int     // bytes, in this sample
	continued bool    // it began with requests in flight

	// The rate is the median of the latest samples, so that one pause of this process does not count.
	samples    [3]float64
	count      int
	rate       float64 // bytes a second, or zero if unknown
	resampleAt instant

	speed float64 // as a part of the rate of its link's best path
}

// linkPace shares a link's work among its paths, by their speeds.
type linkPace struct {
	queued, inFlight int     // bytes
	totalSpeed       float64 // of the ready paths
	stale            bool    // the speeds must be worked out again
}

// sampleIfDue comes after a poll, and not after each completion: those of one poll would seem
// to take no time.
func (p *path) sampleIfDue() {
	switch m := &p.pace; {
	case p.requests == 0 && m.moved < leastChunk/2: // so little tells the latency, and not the rate
		m.moved = 0
		if m.speed < slowSpeed {
			m.resampleAt = p.card.engine.now() + resampleTime
		}
	case p.requests == 0:
		if now := p.card.engine.now(); !m.continued || now-m.since >= sampleTime {
			p.sample(now)
		}
		m.moved = 0
	case m.moved >= sampleBytes:
		if now := p.card.engine.now(); now-m.since >= sampleTime {
			p.sample(now)
		}
	}
}

// sampleIfMoved is for a path too slow to reach sampleBytes soon.
func (p *path) sampleIfMoved(now instant) {
	if m := &p.pace; m.moved > 0 && now-m.since >= horizon {
		p.sample(now)
	}
}

func (p *path) sample(now instant) {
	m := &p.pace
	latest := float64(m.moved) / max(now-m.since, 1).Seconds()
	m.samples[m.count%len(m.samples)] = latest
	m.count++
	sorted := m.samples
	slices.Sort(sorted[:])
	m.rate = sorted[len(sorted)-1]
	if m.count >= len(sorted) {
		m.rate = sorted[1]
	}
	m.resampleAt = now + resampleTime
	if latest*slowSpeed > m.rate { // it may have recovered
		m.resampleAt = now
	}
	m.continued = true
	m.since = now
	m.moved = 0
	p.link.pace.stale = true
}

// weigh gives each path its speed. One with fewer than two samples counts as fast.
func (l *Link) weigh() {
	l.pace.stale = false
	best := 0.0
	for _, p := range l.usable() {
		if p.ready() {
			best = max(best, p.pace.rate)
		}
	}
	l.pace.totalSpeed = 0
	for _, p := range l.usable() {
		p.pace.speed = 1
		if rate := p.pace.rate; p.pace.count > 1 && rate < equalSpeed*best {
			p.pace.speed = rate / best
		}
		if p.ready() {
			l.pace.totalSpeed += p.pace.speed
		}
	}
}

// backlog is in proportion to how long a new request would wait on p.
func (p *path) backlog() float64 { return float64(p.card.bytes) / p.pace.speed }

// allowance is what one batch may hold.
type allowance struct {
	requests int
	// It stays within most bytes, and takes no further chunk once it has enough.
	most, enough int
	// mayCut lets it cut its first chunk to fit, since nothing else would bring the path work.
	mayCut bool
}

// allowance returns what p may post now. With mustMove, no other path has anything in flight.
//
// Each path gets a share of the link's outstanding bytes by its speed, so that all finish together.
// A path of ordinary speed may pass its share by a chunk, and a slow one may not.
func (p *path) allowance(mustMove bool) (a allowance) {
	a.requests = min(p.room(), batchSize)
	if a.requests == 0 {
		return a
	}
	l, m := p.link, &p.pace
	if l.pace.stale {
		l.weigh()
	}
	a.enough = int(float64(l.pace.queued+l.pace.inFlight)*m.speed/l.pace.totalSpeed) - p.bytes
	a.most = min(p.window()-p.bytes, p.cardRoom())
	slow := m.speed < slowSpeed && !mustMove
	if slow {
		a.most = min(a.most, a.enough)
	}
	switch e := l.engine; {
	case p.requests > 0 && min(a.most, a.enough) <= 0:
		return allowance{}
	case p.requests > 0:
		return a
	case slow && a.most < min(leastChunk, e.ChunkSize) && e.now() < m.resampleAt:
		return allowance{}
	default:
		a.most = max(a.most, min(leastChunk, e.ChunkSize))
		a.enough = max(a.enough, 1)
		a.mayCut = true
		return a
	}
}

// window returns the most bytes that p keeps in flight.
func (p *path) window() int {
	m, most := &p.pace, float64(p.card.engine.MaxInFlight)
	if m.rate == 0 {
		return int(min(most, firstWindow))
	}
	return int(min(most*m.speed, m.rate*horizon.Seconds()+extraBytes, 1<<30))
}

// cardRoom returns how many more bytes the card lets p post. Beyond half of its limit, the
// paths that are busy share it evenly.
func (p *path) cardRoom() int {
	c, limit := p.card, p.card.engine.cardLimit
	sharers := c.busyPaths
	if p.requests == 0 {
		sharers++
	}
	return min(limit-c.bytes, max(limit/sharers-p.bytes, limit/2-c.bytes))
}

// room returns how many requests of transfers p may post now. The paths that answer share
// three quarters of the queue evenly. The rest is kept for messages, and for paths with nothing
// in flight, a slot each, so that peers that go silent cannot hold all of it.
func (p *path) room() int {
	c, q := p.card, p.card.current
	if !p.ready() {
		return 0
	}
	if q.room() == 0 {
		c.block(p)
		return 0
	}
	shared := q.depth - q.depth/4
	room := min(c.engine.QueueDepth, shared/max(1, c.busyPaths)) - p.requests
	room = min(room, shared-q.inFlight)
	if p.requests == 0 {
		return max(room, 1)
	}
	return max(room, 0)
}
