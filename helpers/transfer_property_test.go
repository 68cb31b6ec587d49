package helpers_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

var (
	seed = flag.Uint64("seed", 1, "the first seed of the property tests")
	soak = flag.Duration("soak", 0, "keep each property test going for so long, with further seeds")
)

const (
	pageSize      = 512
	pagesPerPeer  = 512
	transfersEach = 24 // in a round
	poison        = 0xEE
)

// TestRandomTransfersAndFaults holds the guarantees of docs/transfers.md under a random
// mix of transfers, stops, cancels, faults of the network and peers that go away.
func TestRandomTransfersAndFaults(t *testing.T) {
	efatest.Fabric(t)
	outcomes := map[string]int{}
	for s, until := *seed, time.Now().Add(*soak); s < *seed+2 || time.Now().Before(until); s++ {
		ok := t.Run(fmt.Sprint("seed ", s), func(t *testing.T) {
			w := newWorld(t, s, outcomes)
			for range 3 {
				w.round()
			}
		})
		requireNoWorkers(t)
		require.True(t, ok)
		require.Empty(t, efatest.Must(efatest.Fabric(t).Objects())(t))
	}
	t.Log(outcomes)
	require.Positive(t, outcomes["succeeded"])
	require.Positive(t, outcomes["failed"])
}

// world is one host with two peers.
type world struct {
	t        *testing.T
	dice     *rand.Rand
	fabric   *efasim.Fabric
	cfg      helpers.TransportConfig
	near     *host
	peers    [2]*route
	canWrite bool
	outcomes map[string]int

	mu    sync.Mutex
	moves []*move // by tag, less one
}

// move is one transfer, with pages to itself in both buffers.
type move struct {
	*helpers.Transfer
	route    *route
	write    bool
	segments []helpers.Segment
	want     []byte // the segments' bytes, end to end
	cancel   context.CancelFunc

	mu      sync.Mutex
	reused  bool // the destination has been overwritten with poison
	whole   bool // before that, it had every byte
	notices int
}

func newWorld(t *testing.T, seed uint64, outcomes map[string]int) *world {
	w := &world{t: t, dice: rand.New(rand.NewPCG(seed, 0)), fabric: efatest.Fabric(t), canWrite: canWrite(t), outcomes: outcomes}
	w.cfg = helpers.TransportConfig{
		ChunkSize: 200 + w.dice.IntN(1000), QueueDepth: 1 << w.dice.IntN(8), Timeout: 250 * time.Millisecond,
		Direct: efatest.Release(t) >= 60 && seed%2 == 0,
	}
	w.near = openHost(t, w.cfg, nearDevices[:1+w.dice.IntN(3)])
	t.Cleanup(w.heal)
	return w
}

func (r *route) farIsOpen() bool { return r.far.region.Remote().Len() > 0 }

// meet replaces a peer that is gone, and has a goroutine check each notice that it gets.
func (w *world) meet(i int) {
	if w.peers[i] != nil && w.peers[i].farIsOpen() {
		return
	}
	far := openHost(w.t, w.cfg, farDevices[2*i:][:1+w.dice.IntN(2)])
	r := (&route{near: w.near}).branch(w.t, far, pagesPerPeer*pageSize)
	w.peers[i] = r
	listening := background(func() error {
		for {
			if tag, err := r.far.link.Next(context.Background()); err == nil {
				w.noticed(tag)
			} else if errors.Is(err, efa.ErrClosed) || errors.Is(err, helpers.ErrPeerClosed) {
				return nil
			}
		}
	})
	w.t.Cleanup(func() { require.NoError(w.t, cmp.Or(r.far.link.Close(), <-listening)) })
}

func (w *world) noticed(tag helpers.Tag) {
	w.mu.Lock()
	m := w.moves[tag-1]
	w.mu.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.notices++
	assert.Equal(w.t, 1, m.notices, "tag %d came twice", tag)
	assert.True(w.t, m.whole || !m.reused && bytes.Equal(m.want, m.destination()), "tag %d preceded its data", tag)
}

func (w *world) round() {
	t := w.t
	var free [2][]int // pages
	for i := range w.peers {
		w.meet(i)
		free[i] = w.dice.Perm(pagesPerPeer)
	}
	for _, device := range farDevices {
		require.NoError(t, w.fabric.KeepLateWrites(device))
	}
	remotes := [2]helpers.RemoteRegion{w.peers[0].far.region.Remote(), w.peers[1].far.region.Remote()}
	var moves []*move
	var all sync.WaitGroup
	for range transfersEach {
		i := w.dice.IntN(2)
		count := w.dice.IntN(pagesPerPeer / transfersEach)
		m := w.start(w.peers[i], remotes[i], free[i][:count])
		free[i], moves = free[i][count:], append(moves, m)
		all.Go(func() { m.finish(t) })
		w.disturb(moves[len(moves)-1-w.dice.IntN(min(len(moves), 3))])
	}
	done := background(func() error { all.Wait(); return nil })
	eventually(t, func() bool { return len(done) > 0 }) // with the faults still in place
	<-done

	w.heal()
	w.fabric.Drain()
	for _, m := range moves {
		w.audit(m)
	}
	for _, r := range w.peers {
		if r.farIsOpen() {
			eventually(t, func() bool { return r.move(efatest.Context(t), helpers.TransferConfig{}) == nil })
			r.requireWhole(t)
		}
	}
	eventually(t, func() bool {
		sum := w.near.totals()
		return sum.InFlight+sum.Queued == 0 && countObjects(t, efasim.KindQP, nearDevices[0]) <= usualQPCount+int(min(w.near.Stats().Devices[0].Fences, 8))
	})
}

func (w *world) start(r *route, remote helpers.RemoteRegion, pages []int) *move {
	m := &move{route: r, write: w.canWrite && w.dice.IntN(3) > 0}
	for i, page := range pages {
		skip := w.dice.IntN(pageSize / 4)
		m.segments = append(m.segments, helpers.Segment{
			Local: page*pageSize + skip, Remote: pages[len(pages)-1-i] * pageSize, Len: w.dice.IntN(pageSize - skip + 1),
		})
	}
	for src, dst := range m.pieces {
		copy(src, efatest.Pattern(byte(w.dice.Uint32()), len(src)))
		clear(dst)
		m.want = append(m.want, src...)
	}
	w.mu.Lock()
	w.moves = append(w.moves, m)
	cfg := helpers.TransferConfig{Tag: helpers.Tag(len(w.moves))}
	w.mu.Unlock()

	ctx, cancel := context.WithCancel(context.Background())
	m.cancel = cancel
	if m.write {
		m.Transfer = efatest.Must(r.near.link.StartWrite(ctx, remote, r.near.region, m.segments, cfg))(w.t)
	} else {
		m.Transfer = efatest.Must(r.near.link.StartRead(ctx, r.near.region, remote, m.segments, cfg))(w.t)
	}
	return m
}

func (w *world) disturb(m *move) {
	device := slices.Concat(nearDevices[:3], farDevices)[w.dice.IntN(7)]
	brief := time.Duration(1+w.dice.IntN(400)) * time.Millisecond
	var err error
	switch roll := w.dice.IntN(100); {
	case roll < 12:
		m.Stop()
	case roll < 24:
		m.cancel()
	case roll < 28:
		err = w.fabric.CutLink(device)
	case roll < 33:
		err = w.fabric.SilenceLink(device, brief)
	case roll < 36:
		err = w.fabric.Delay(device, time.Hour)
	case roll < 44:
		err = w.fabric.Delay(device, brief/8)
	case roll < 60:
		err = cmp.Or(w.fabric.HealLink(device), w.fabric.Delay(device, 0))
	case roll < 61:
		err = cmp.Or(m.route.far.region.Close(), m.route.far.Close())
	case roll < 64:
		brief, cancel := context.WithTimeout(context.Background(), brief/4)
		defer cancel()
		_ = m.route.far.link.Notify(brief, 1) // any result will do, so long as there is one
	case roll < 67: // by QP, so that a failure which is never met ends with it
		for _, o := range efatest.Must(w.fabric.Objects())(w.t) {
			if o.Kind == efasim.KindQP && o.Device == nearDevices[0] {
				_ = w.fabric.FailNext(o.Device, o.Num, []efasim.VendorError{efasim.InternalError, efasim.BadRKey}[roll%2]) // it may be gone by now
			}
		}
	case roll < 72:
		w.outcomes["late writes"] += efatest.Must(w.fabric.LandLateWrites(device))(w.t)
		err = w.fabric.KeepLateWrites(device)
	case roll < 85:
		time.Sleep(brief / 20)
	}
	require.NoError(w.t, err)
}

func (w *world) heal() {
	for _, device := range slices.Concat(nearDevices, farDevices) {
		require.NoError(w.t, cmp.Or(w.fabric.HealLink(device), w.fabric.Delay(device, 0)))
		w.outcomes["late writes"] += efatest.Must(w.fabric.LandLateWrites(device))(w.t)
	}
}

// pieces yields the source and the destination of each segment.
func (m *move) pieces(yield func(src, dst []byte) bool) {
	for _, s := range m.segments {
		src, dst := m.route.far.buf[s.Remote:][:s.Len], m.route.near.buf[s.Local:][:s.Len]
		if m.write {
			src, dst = dst, src
		}
		if !yield(src, dst) {
			return
		}
	}
}

func (m *move) destination() (all []byte) {
	for _, dst := range m.pieces {
		all = append(all, dst...)
	}
	return all
}

// finish checks the result, and at once reuses whatever memory that allows.
func (m *move) finish(t *testing.T) {
	err := m.Wait()
	m.cancel()
	m.mu.Lock()
	defer m.mu.Unlock()
	got, arrived := m.destination(), []helpers.Range{{Len: len(m.want)}}
	if failure, ok := errors.AsType[*helpers.TransferError](err); ok {
		arrived = failure.Arrived
	}
	for _, r := range arrived {
		assert.True(t, bytes.Equal(m.want[r.Offset:][:r.Len], got[r.Offset:][:r.Len]), "the range %v, after %v", r, err)
	}
	assert.True(t, m.write && err != nil || m.Settled(), "a read always settles, and so does a success")
	m.whole, m.reused = bytes.Equal(m.want, got), m.Settled()
	for src, dst := range m.pieces {
		if m.write { // the emulator fails the run if a request still has it
			clear(src)
		}
		if m.reused {
			copy(dst, bytes.Repeat([]byte{poison}, len(dst)))
		}
	}
}

// audit runs when nothing is left in the network.
func (w *world) audit(m *move) {
	notices := func() int {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.notices
	}
	switch err := m.Wait(); {
	case err == nil:
		w.outcomes["succeeded"]++
		eventually(w.t, func() bool { return notices() == 1 || !m.route.farIsOpen() })
	case errors.Is(err, helpers.ErrStopped):
		w.outcomes["stopped"]++
		require.Zero(w.t, notices())
	default:
		w.outcomes["failed"]++
	}
	if m.Settled() {
		require.True(w.t, bytes.Equal(bytes.Repeat([]byte{poison}, len(m.want)), m.destination()), "a settled transfer landed late")
	} else {
		w.outcomes["unsettled"]++
	}
}
