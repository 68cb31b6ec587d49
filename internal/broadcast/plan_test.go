package broadcast

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	gigabyte = 1_000_000_000
	longWait = 10 * time.Minute
)

// eight returns a world whose limit is 6 s, with memory for a third of the bytes or for all.
func eight(t *testing.T, ring bool) *world {
	const size = 6 * gigabyte
	if ring {
		return newWorld(t, 8, size, size/3, gigabyte)
	}
	return newWorld(t, 8, size, size, gigabyte)
}

func bothMemories(t *testing.T, test func(t *testing.T, ring bool)) {
	t.Run("whole", func(t *testing.T) { test(t, false) })
	t.Run("ring", func(t *testing.T) { test(t, true) })
}

func TestHealthyRanksTakeTheTimeOfOneCopy(t *testing.T) {
	for _, receivers := range []int{1, 2, 8, 15} {
		for _, memory := range []int64{6 * gigabyte, 256 << 20} {
			w := newWorld(t, receivers, 6*gigabyte, memory, gigabyte)
			w.run(longWait)
			require.Less(t, w.slowest(), 1.1, "%d receivers with %d bytes", receivers, memory)
			require.LessOrEqual(t, w.edges, receivers+2)
		}
	}
}

func TestTheRootsWorkGrowsNoFasterThanTheRanks(t *testing.T) {
	messages := func(receivers int) float64 {
		w := newWorld(t, receivers, 4<<20, 4<<20, gigabyte)
		for _, h := range w.hosts[1:] {
			h.comes = time.Duration(w.random.Int64N(int64(time.Second)))
		}
		w.run(longWait)
		w.slowest()
		return float64(w.messages) / float64(receivers)
	}
	few, many := messages(100), messages(1000)
	require.Less(t, many, 1.1*few)
	require.Less(t, many, 12.0)
}

func TestOneBadRankHardlyDelaysTheOthers(t *testing.T) {
	faults := []struct {
		name   string
		inject func(w *world, h *host)
		copied bool
		extra  time.Duration
	}{
		{"dead", func(w *world, h *host) { h.killAt(w.part(0.5)) }, false, 0},
		{"dead at the end", func(w *world, h *host) { h.killAt(w.part(0.99)) }, false, 0},
		{"absent", func(_ *world, h *host) { h.absent = true }, false, 0},
		{"a little late", func(w *world, h *host) { h.comes = w.part(0.15) }, true, 0},
		{"late", func(w *world, h *host) { h.comes = w.part(0.6) }, true, 0},
		{"very late", func(w *world, h *host) { h.comes = w.part(20) }, true, 0},
		{"slow", func(_ *world, h *host) { h.rate /= 4 }, true, 0},
		{"slow from midway", func(w *world, h *host) { w.at(w.part(0.4), func() { h.rate /= 4 }) }, true, 0},
		{"frozen", func(w *world, h *host) { h.freezeAt(w.part(0.5)) }, false, heartbeat},
		{"cut", func(w *world, h *host) { w.at(w.part(0.5), func() { h.cut = true }) }, false, 0},
		{"silent", func(w *world, h *host) { w.at(w.part(0.5), func() { h.silent = true }) }, false, mostPatience},
	}
	for _, fault := range faults {
		t.Run(fault.name, func(t *testing.T) {
			bothMemories(t, func(t *testing.T, ring bool) {
				for rank := 1; rank <= 8; rank++ {
					w := eight(t, ring)
					fault.inject(w, w.hosts[rank])
					w.run(3 * time.Minute)
					ratio := w.slowest(rank)
					require.Less(t, ratio, 1.45+float64(fault.extra)/float64(w.limit()), "rank %d", rank)
					require.Equal(t, fault.copied, w.hosts[rank].done)
					require.Equal(t, fault.copied, len(w.failed) == 0, w.failed)
				}
			})
		})
	}
}

// Its lead is one piece, so the root gets one credit while it gathers.
func TestAnAbsentRankHardlyDelaysTheSmallestRing(t *testing.T) {
	run := func(absent bool) float64 {
		w := newWorld(t, 3, 1<<20, MinSlots*MinPiece, 1<<20)
		w.hosts[2].absent = absent
		w.run(longWait)
		return w.slowest(2)
	}
	require.Less(t, run(true), run(false)+0.3)
}

func TestASlowDiskHardlyDelaysTheOthers(t *testing.T) {
	for rank := 1; rank <= 8; rank++ {
		w := newWorld(t, 8, 20*gigabyte, 512<<20, 50*gigabyte)
		for _, h := range w.hosts[1:] {
			h.drainTime = time.Duration(w.piece) // a gigabyte a second
		}
		w.hosts[rank].drainTime *= 4
		w.run(longWait)
		require.Less(t, w.slowest(rank)/50, 1.3, "rank %d", rank)
		require.Empty(t, w.failed)
	}
}

func TestRanksThatDifferALittleStayInOnePass(t *testing.T) {
	w := eight(t, true)
	for _, h := range w.hosts[1:] {
		h.rate *= 0.8 + 0.2*w.random.Float64()
	}
	w.run(longWait)
	require.Less(t, w.slowest(), 1.35)
}

func TestLateRanksShareASecondPass(t *testing.T) {
	w := eight(t, true)
	for _, h := range w.hosts[3:] {
		h.comes = w.part(0.5)
	}
	w.run(longWait)
	require.Less(t, w.slowest(), 2.4)
}

func TestARootThatReachesNobodyGivesUp(t *testing.T) {
	for _, silent := range []bool{false, true} {
		w := eight(t, true)
		w.at(w.part(0.5), func() {
			w.hosts[0].cut = !silent
			w.hosts[0].silent = silent
		})
		w.run(longWait)
		require.Len(t, w.failed, 8)
		require.ErrorContains(t, w.failed[1], "no data reaches it from the root")
		require.Less(t, w.hosts[0].ended, 4*linkTimeout)
	}
}

// The world itself fails a rank that takes a wrong piece, and a broadcast that never ends.
func TestRandomFaults(t *testing.T) {
	for seed := range uint64(400) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			size := 1 + random.Int64N(8<<20)
			w := newWorld(t, 1+random.IntN(9), size, size, 4e6)
			w.random = random
			w.jitter = time.Duration(random.Int64N(int64(30 * time.Millisecond)))
			healthy := map[int]bool{}
			for _, h := range w.hosts {
				if random.IntN(3) > 0 {
					h.shape.Slots = MinSlots + random.IntN(100)
				}
				h.drainTime = time.Duration(random.Int64N(int64(5 * time.Millisecond)))
				healthy[h.rank] = h.rank == 0 && random.IntN(10) > 0 || injectAnyFault(w, h)
			}
			w.run(time.Minute)
			for _, h := range w.hosts[1:] {
				if healthy[0] && healthy[h.rank] {
					require.True(t, h.done, "rank %d: %v", h.rank, w.failed[h.rank])
					require.NotContains(t, w.failed, h.rank)
				}
				if w.failed != nil && w.failed[h.rank] == nil {
					require.True(t, h.done, "the root takes rank %d for done", h.rank)
				}
			}
		})
	}
}

// injectAnyFault reports whether h should still get its copy.
func injectAnyFault(w *world, h *host) bool {
	at := w.part(1.5 * w.random.Float64())
	switch w.random.IntN(12) {
	case 0:
		h.killAt(at)
	case 1:
		h.freezeAt(at)
	case 2:
		w.at(at, func() { h.cut = true })
	case 3:
		w.at(at, func() { h.silent = true })
	case 4:
		h.absent = h.rank != 0
	case 5, 6:
		h.comes = at * time.Duration(min(h.rank, 1))
		return true
	case 7:
		w.at(at, func() { h.rate /= 8 })
		return true
	default:
		return true
	}
	return false
}
