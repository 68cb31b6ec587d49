package efa_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func countEntries(t *testing.T, dir string) int { return len(efatest.Must(os.ReadDir(dir))(t)) }

// usablePaths lists the paths that the rig's platform and the loaded library have.
func (r rig) usablePaths() []path {
	return slices.DeleteFunc(slices.Clone(paths), func(p path) bool { return !r.has(p.needs...) })
}

// scope lets a fixture's cleanups run before the test ends.
type scope struct {
	*testing.T
	cleanups []func()
}

func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *scope) end() {
	for _, f := range slices.Backward(s.cleanups) {
		f()
	}
}

func TestCyclesLeaveNothingBehind(t *testing.T) {
	if !ownFabricInParallel(t, efasim.Config{Devices: efatest.Profiles("p6")}) {
		return
	}
	usable, cycles := newest(t).usablePaths(), sized(cycles, 50)
	cycle := func(i int) {
		s := &scope{T: t}
		defer s.end()
		n := efatest.NewNode(s, efatest.Config{CQEx: usable[i%len(usable)].cq, Size: 256})
		exchangeOne(s, n, n.QP, n, n.QP, n.Resolve(n).AH)
		require.NoError(t, n.QP.PostRecv(efa.Recv(1, n.MR.All()))) // Close has one to flush
	}
	type level struct{ descriptors, mappings, goroutines, objects int }
	measure := func() level {
		// The mappings of Go's heap and threads come and go. Those of rings and doorbells name a file.
		maps := efatest.Must(os.ReadFile("/proc/self/maps"))(t)
		return level{countEntries(t, "/proc/self/fd"), bytes.Count(maps, []byte(" /")), runtime.NumGoroutine(), len(openObjects(t))}
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapObjects)
	}
	for i := range 20 {
		cycle(i)
	}
	before, heapBefore := measure(), heap()
	for i := range cycles {
		cycle(i)
	}
	heapAfter, after := heap(), measure()
	t.Logf("%d cycles: from %+v and %d heap objects to %+v and %d", cycles, before, heapBefore, after, heapAfter)
	require.Equal(t, before, after)
	require.Less(t, heapAfter-heapBefore, max(cycles/2, 100))
}

// Before release 56, libefa by itself unmaps only a doorbell that starts a page, as the first CQ's does.
func TestClosedCQsLeaveNoMappings(t *testing.T) {
	mappings := func() int { return strings.Count(readText(t, "/proc/self/maps"), " /") }
	newest(t).eachPath(func(t *testing.T, r rig) {
		dev := r.open(0)
		before := mappings()
		cqs := numbered(0, 8, func(i uint64) *efa.CQ { return efatest.Must(r.createCQ(dev, efa.CQConfig{Entries: 1 << (2 * i)}))(t) })
		require.Greater(t, mappings(), before)
		for _, cq := range cqs {
			require.NoError(t, cq.Close())
		}
		require.Equal(t, before, mappings())
	})
}

func TestWaitersHoldNoThreads(t *testing.T) {
	waiters := sized(500, 100)
	if !efatest.IsChild(t) { // the threads that other tests left idle would hide new ones
		efatest.Run(t, efatest.Child(t, "GOMAXPROCS=2"))
		return
	}
	r := newest(t)
	a, b, toB := r.pair(efatest.Config{})
	cqs := numbered(0, waiters, func(uint64) *efa.CQ { return efatest.Own(b.Dev.CreateCQ(efa.CQConfig{Entries: 4}))(t) })
	last := b.NewQP(efa.QPConfig{RecvCQ: cqs[waiters-1]})
	ctx, cancel := context.WithCancel(efatest.Context(t))
	defer cancel()

	before := countEntries(t, "/proc/self/task")
	results := make(chan error)
	for _, cq := range cqs {
		go func() { results <- waitForOne(ctx, cq)() }()
	}
	if r.has(channels) { // before that they poll between short sleeps, and never all at once
		awaitSleepers(t, waiters)
	}
	toB.QPN = last.Num()
	require.NoError(t, errors.Join(last.PostRecv(efa.Recv(1, b.MR.All())), a.QP.PostSend(efa.Send(2, toB))))
	require.NoError(t, <-results)
	added := countEntries(t, "/proc/self/task") - before
	t.Logf("%d waiters added %d threads", waiters, added)
	require.Less(t, added, waiters/4) // on a busy machine, the runtime starts a few to replace those that are in C

	cancel()
	for range waiters - 1 {
		require.Equal(t, context.Canceled, <-results)
	}
}

// The stream's messages hold their number, twice, and have a slot of the buffer while in flight.
const (
	streamDepth = 512
	messageSize = 16
)

func slotSGE(n *efatest.Node, slot uint64) efa.SGE {
	return efa.SGE{Addr: n.MR.Addr() + slot*messageSize, Length: messageSize, LKey: n.MR.LKey()}
}

func sendStream(ctx context.Context, n *efatest.Node, to efa.Dest, count uint64) error {
	free, wcs := idRange(0, streamDepth), make([]efa.WC, streamDepth)
	batch := make([]efa.SendWR, 0, streamDepth)
	for next, done := uint64(0), uint64(0); done < count; {
		batch = batch[:0]
		for ; len(free) > 0 && next < count; next++ {
			slot := free[len(free)-1]
			free = free[:len(free)-1]
			binary.LittleEndian.PutUint64(n.Buf[slot*messageSize:], next)
			binary.LittleEndian.PutUint64(n.Buf[slot*messageSize+8:], ^next)
			batch = append(batch, efa.Send(slot, to, slotSGE(n, slot)).WithImm(uint32(next)))
		}
		err := n.QP.PostSend(batch...)
		got, waitErr := n.CQ.Wait(ctx, wcs)
		for _, wc := range wcs[:got] {
			err = errors.Join(err, wc.Err())
			free = append(free, wc.ID)
		}
		if err := errors.Join(err, waitErr); err != nil {
			return err
		}
		done += uint64(got)
	}
	return nil
}

// receiveStream returns how many messages came before one with a lower number.
func receiveStream(ctx context.Context, t *testing.T, n *efatest.Node, count uint64) (overtakes int) {
	seen, wcs := make([]bool, count), make([]efa.WC, streamDepth)
	batch := numbered(0, streamDepth, func(slot uint64) efa.RecvWR { return efa.Recv(slot, slotSGE(n, slot)) })
	var previous uint64
	for arrived := uint64(0); arrived < count; {
		require.NoError(t, n.QP.PostRecv(batch...))
		batch = batch[:0]
		for _, wc := range wcs[:efatest.Must(n.CQ.Wait(ctx, wcs))(t)] {
			message := n.Buf[wc.ID*messageSize:]
			number := binary.LittleEndian.Uint64(message)
			if wc.Err() != nil || number >= count || seen[number] || wc.Imm != uint32(number) || ^binary.LittleEndian.Uint64(message[8:]) != number {
				require.FailNow(t, "a message is wrong, or came twice", "%+v: %x", wc, message[:messageSize])
			}
			if number < previous {
				overtakes++
			}
			arrived++
			if arrived%(count/20) == 0 {
				runtime.GC()
			}
			seen[number] = true
			previous = number
			batch = append(batch, efa.Recv(wc.ID, slotSGE(n, wc.ID)))
		}
	}
	return overtakes
}

func TestEveryMessageArrivesExactlyOnce(t *testing.T) {
	newest(t).eachPath(func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{QP: efa.QPConfig{MaxSendWR: streamDepth, MaxRecvWR: streamDepth}})
		ctx, cancel := context.WithTimeout(t.Context(), 5*efatest.Patience)
		var sending sync.WaitGroup
		defer sending.Wait()
		defer cancel()
		var sendErr error
		messages := sized[uint64](messages, 2000)
		sending.Go(func() { sendErr = sendStream(ctx, a, toB, messages) })

		overtakes := receiveStream(ctx, t, b, messages)
		sending.Wait()
		require.NoError(t, sendErr)
		requireEmpty(t, b.CQ)
		t.Logf("%d messages, %d out of order", messages, overtakes)
		if efasim.Current() != nil {
			require.Positive(t, overtakes, "nothing was shuffled")
		}
	})
}
