package helpers_test

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// scatter pairs count pages of size bytes at random.
func scatter(count, size int) (segments []helpers.Segment) {
	for local, remote := range rand.New(rand.NewPCG(1, 2)).Perm(count) {
		segments = append(segments, helpers.Segment{Local: local * size, Remote: remote * size, Len: size})
	}
	return segments
}

// adjacent counts the segments that start where the one before ends, on both sides.
func adjacent(segments []helpers.Segment) (n int) {
	for i, s := range segments[1:] {
		if before := segments[i]; s.Local == before.Local+before.Len && s.Remote == before.Remote+before.Len {
			n++
		}
	}
	return n
}

// expected returns a zeroed destination after segments have moved.
func (r *route) expected(segments []helpers.Segment, offset int) []byte {
	want := make([]byte, len(r.dst()))
	for _, s := range segments {
		from, to := s.Remote, s.Local+offset
		if r.write {
			from, to = to, from
		}
		copy(want[to:], r.src()[from:][:s.Len])
	}
	return want
}

func TestScatteredPages(t *testing.T) {
	const size, offset = 16, 3
	count := scaled(40_960)
	for _, direct := range []bool{false, true} {
		t.Run(fmt.Sprint("direct ", direct), func(t *testing.T) {
			if direct && efatest.Release(t) < 60 {
				t.Skip("needs rdma-core 60")
			}
			if direct {
				efatest.Fabric(t) // not every device has the direct path
			}
			bothWays(t, func(t *testing.T, write bool) {
				ctx := efatest.Context(t)
				r := newRoute(t, write, helpers.TransportConfig{Direct: direct, ChunkSize: 100, QueueDepth: 1024}, nearDevices, farDevices, count*size+1000)
				segments := append(scatter(count, size), helpers.Segment{}, helpers.Segment{Local: count * size, Remote: count * size, Len: 901})
				want, last := r.expected(segments, offset), 0
				requests := 10 + count - adjacent(slices.DeleteFunc(slices.Clone(segments), func(s helpers.Segment) bool { return s.Len == 0 }))
				transfer := efatest.Must(r.tryStart(ctx, segments, helpers.TransferConfig{
					Offset: offset, Tag: 7, Progress: func(done, _ int) { last = done },
				}))(t)
				clear(segments) // it has a copy

				require.NoError(t, r.far.link.Wait(ctx, 7))
				require.True(t, bytes.Equal(want, r.dst()))
				<-transfer.Done()
				require.Zero(t, last, "Progress ran without a Wait")
				require.NoError(t, cmp.Or(transfer.Wait(), transfer.Wait()))
				require.Equal(t, count*size+901, last)
				require.True(t, transfer.Settled())
				sum := r.near.totals()
				require.Equal(t, helpers.OpStats{Requests: int64(requests), Bytes: int64(count*size + 901)}, map[bool]helpers.OpStats{true: sum.Writes, false: sum.Reads}[write])
				require.Equal(t, helpers.OpStats{Requests: 1}, sum.Sends)
			})
		})
	}
}

func TestAPageAllocatesNothing(t *testing.T) {
	needFastCPU(t)
	r := newRoute(t, canWrite(t), helpers.TransportConfig{}, nearDevices[:2], farDevices[:2], 4096*8)
	ctx, remote, segments := efatest.Context(t), r.far.region.Remote(), scatter(4096, 8)
	if efatest.Release(t) < 38 {
		t.Skip("needs rdma-core 38") // before it, each sleep takes a timer
	}
	fewest := math.Inf(1) // other goroutines allocate too, and a pool may drop a list
	for try := 0; try < 10 && fewest > 8; try++ {
		fewest = min(fewest, testing.AllocsPerRun(1, func() {
			transfer, err := r.near.link.StartRead(ctx, r.near.region, remote, segments, helpers.TransferConfig{})
			if err != nil || transfer.Wait() != nil {
				t.Fail()
			}
		}))
	}
	require.LessOrEqual(t, fewest, 8.0)
}

func TestNoSegmentsStillSendTheTag(t *testing.T) {
	ctx, r := efatest.Context(t), newRoute(t, false, trickle, nearDevices, farDevices, 1)
	for _, tag := range []helpers.Tag{0, 7} {
		require.NoError(t, efatest.Must(r.tryStart(ctx, nil, helpers.TransferConfig{Tag: tag}))(t).Wait())
	}
	require.EqualValues(t, 7, efatest.Must(r.far.link.Next(ctx))(t))
}

func TestABadSegmentIsRefusedBeforeAnyPost(t *testing.T) {
	r := newRoute(t, false, trickle, nearDevices, farDevices, 100)
	for bad, want := range map[helpers.Segment]string{
		{Local: -1}:                              "segment 1 is {Local:-1 Remote:0 Len:0}",
		{Remote: -1}:                             "may be negative",
		{Len: math.MinInt}:                       "may be negative",
		{Local: 90, Len: 10}:                     "at 90 plus an Offset of 1, do not fit the local Region's 100",
		{Local: math.MaxInt, Len: math.MaxInt}:   "do not fit the local Region's",
		{Remote: 91, Len: 10}:                    "of segment 1, at 91, do not fit the RemoteRegion's 100",
		{Remote: math.MaxInt, Local: 99, Len: 0}: "do not fit the RemoteRegion's",
	} {
		_, err := r.tryStart(t.Context(), []helpers.Segment{{Len: 1}, bad}, helpers.TransferConfig{Offset: 1, Tag: 1})
		assert.ErrorIs(t, err, syscall.EINVAL)
		assert.ErrorContains(t, err, want)
	}
	require.Zero(t, r.near.totals())
}

func TestStopLetsWhatIsInFlightFinish(t *testing.T) {
	bothWays(t, func(t *testing.T, write bool) {
		r := newRoute(t, write, trickle, nearDevices, farDevices, 64<<10)
		before, fabric := efatest.Must(efatest.Fabric(t).Objects())(t), efatest.Pause(t)
		transfer := r.start(efatest.Context(t), t, helpers.TransferConfig{Tag: 7})
		transfer.Stop()
		time.Sleep(150 * time.Millisecond) // longer than a cancel would wait
		require.False(t, transfer.Settled(), "it is not done")
		fabric.Resume()

		err := transfer.Wait()
		require.ErrorIs(t, err, helpers.ErrStopped)
		r.requirePartial(t, err)
		require.ErrorContains(t, err, "4096 of 65536 bytes arrived [0,4096)")
		require.True(t, transfer.Settled())
		require.Zero(t, r.near.totals().Sends)
		require.Equal(t, before, efatest.Must(fabric.Objects())(t))
	})
}

func TestStopCannotCallATagBack(t *testing.T) {
	ctx, r := efatest.Context(t), newRoute(t, false, trickle, nearDevices, farDevices, 1)
	fabric, transfer := efatest.Pause(t), efatest.Must(r.tryStart(ctx, nil, helpers.TransferConfig{Tag: 7}))(t)
	transfer.Stop()
	fabric.Resume()
	require.NoError(t, cmp.Or(transfer.Wait(), r.far.link.Wait(ctx, 7)))
}

func TestProgressRunsInOneWaitAtATime(t *testing.T) {
	r := newRoute(t, false, trickle, nearDevices, farDevices, 256<<10)
	var inside atomic.Int32
	var reports []int
	transfer := r.start(efatest.Context(t), t, helpers.TransferConfig{Progress: func(done, _ int) {
		assert.EqualValues(t, 1, inside.Add(1))
		time.Sleep(time.Millisecond)
		reports = append(reports, done)
		inside.Add(-1)
	}})
	var waits sync.WaitGroup
	for range 4 {
		waits.Go(func() { assert.NoError(t, transfer.Wait()) })
	}
	waits.Wait()
	require.IsIncreasing(t, reports)
	require.Equal(t, 256<<10, reports[len(reports)-1])
}

func TestAdjacentPagesTravelAsOne(t *testing.T) {
	const runs, run, size = 50, 16, 64
	bothWays(t, func(t *testing.T, write bool) {
		r := newRoute(t, write, helpers.TransportConfig{}, nearDevices, farDevices, 2*runs*run*size)
		var pages []helpers.Segment
		for _, first := range scatter(runs, 2*run*size) {
			for page := range run {
				pages = append(pages, helpers.Segment{Local: first.Local + page*size, Remote: first.Remote + page*size, Len: size}, helpers.Segment{})
			}
		}
		last := pages[len(pages)-2]
		pages = append(pages, helpers.Segment{Local: last.Local + size, Remote: last.Remote + 2*size, Len: size}) // adjacent on one side only

		require.NoError(t, efatest.Must(r.tryStart(efatest.Context(t), pages, helpers.TransferConfig{}))(t).Wait())

		require.True(t, bytes.Equal(r.expected(pages, 0), r.dst()))
		sum := r.near.totals()
		require.EqualValues(t, runs+1, sum.Reads.Requests+sum.Writes.Requests)
	})
}
