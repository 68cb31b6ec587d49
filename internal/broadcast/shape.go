package broadcast

import "time"

// The bounds on the bytes of a piece.
const (
	MinPiece = 16 << 10
	MaxPiece = 8 << 20
)

const (
	// MinSlots is the fewest pieces that a ring may hold.
	MinSlots = 4

	// These bound the pieces that a receiver reads at once, if there are so many to read.
	leastReads = 3
	mostReads  = 64
)

// PieceSize chooses the bytes of a piece, for a root with that much memory. Each rank
// lags its parent by a few pieces, so a longer chain takes smaller ones.
func PieceSize(size, memory int64, receivers int) int {
	const page = 4 << 10
	piece := size / (64 * int64(max(receivers, 4)))
	piece = min(piece, memory/64, MaxPiece)
	return int(max(piece/page*page, MinPiece))
}

// Shape counts the pieces of a broadcast, and those that one rank's memory holds. Piece
// p lies in slot p mod Slots.
type Shape struct{ Pieces, Slots int }

func (s Shape) isRing() bool { return s.Slots < s.Pieces }

// Lead is how many pieces a rank may be ahead of its child. The rest of a ring keeps
// what the ranks behind the child may ask for.
func (s Shape) Lead() int {
	lead := max(s.Pieces/16, 16)
	if s.isRing() {
		return min(lead, s.Slots/MinSlots)
	}
	return lead
}

// whole extends the time that some pieces took to all of them. It is 0 for no pieces.
func (s Shape) whole(took time.Duration, pieces int) time.Duration {
	if pieces == 0 {
		return 0
	}
	return time.Duration(float64(took) * float64(s.Pieces) / float64(pieces))
}

// The times of the plan.
const (
	// Tick is how often Step must be called when nothing happens.
	Tick = 10 * time.Millisecond
	// longestStep is the most time that one Step holds against another rank. In a longer
	// gap, this process was not running.
	longestStep = 100 * time.Millisecond
	// grantInterval is the longest that a child keeps its progress to itself.
	grantInterval = 100 * time.Millisecond

	// A pass starts when all ranks are there, or none has come for settleTime. It then
	// stays within its first lead, so that others can join, for longestGathering at most.
	settleTime       = 20 * time.Millisecond
	longestGathering = 5 * time.Second

	leastPatience = 300 * time.Millisecond
	mostPatience  = 3 * time.Second
)

// watermark counts the pieces that are done with no gap, when they finish in any order.
type watermark struct {
	count int
	early map[int]bool
}

func (w *watermark) add(piece int) {
	if piece != w.count {
		if w.early == nil {
			w.early = map[int]bool{}
		}
		w.early[piece] = true
		return
	}
	w.count++
	for w.early[w.count] {
		delete(w.early, w.count)
		w.count++
	}
}
