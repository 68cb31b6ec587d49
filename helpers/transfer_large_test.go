package helpers_test

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

var large = flag.Bool("large", false, "move 5 GiB in TestLargeTransfer, which takes 10 GiB of memory")

const hugeSize = 5 << 30

// bigBuffers returns a filled source and a destination, outside the Go heap.
func bigBuffers(t testing.TB, size int) (src, dst []byte) {
	pd := efatest.NewNode(t, efatest.Config{}).PD
	src, dst = efatest.Own(helpers.Alloc(pd, size, 0))(t).Bytes(), efatest.Own(helpers.Alloc(pd, size, 0))(t).Bytes()
	dice := rand.NewPCG(1, 2)
	for at := 0; at < size; at += 64 {
		binary.LittleEndian.PutUint64(src[at:], dice.Uint64())
	}
	clear(dst)
	return src, dst
}

// bigRoute moves src to dst over so many devices.
func bigRoute(t testing.TB, write bool, cfg helpers.TransportConfig, devices int, src, dst []byte) *route {
	r := &route{near: openHost(t, cfg, nearDevices[:devices]), far: openHost(t, cfg, farDevices[:devices]), write: write}
	if !write {
		src, dst = dst, src
	}
	r.near.register(t, src, fullAccess)
	r.far.register(t, dst, fullAccess)
	connectHosts(t, r.near, r.far)
	return r
}

// liveMemory is the size of the reachable heap and the stacks.
func liveMemory() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc + stats.StackInuse)
}

// Either size has 5,120 chunks, 40 times the default queue depth.
func TestLargeTransfer(t *testing.T) {
	size, cfg := scaled(20<<20), helpers.TransportConfig{ChunkSize: 4096}
	if *large {
		size, cfg = hugeSize, helpers.TransportConfig{}
	}
	src, dst := bigBuffers(t, size)
	want := sha256.Sum256(src)
	for _, devices := range []int{1, 4} {
		t.Run(fmt.Sprint(devices, " devices"), func(t *testing.T) {
			bothWays(t, func(t *testing.T, write bool) {
				clear(dst)
				require.NoError(t, bigRoute(t, write, cfg, devices, src, dst).move(t.Context(), helpers.TransferConfig{}))
				require.Equal(t, want, sha256.Sum256(dst))
			})
		})
	}
}

// BenchmarkTransferScale moves 512 MiB and 5 GiB by turns. It reports the ratio of their
// times per byte, and the most that both ends held in memory, from before they were
// opened, during one more transfer of 5 GiB.
func BenchmarkTransferScale(b *testing.B) {
	src, dst := bigBuffers(b, hugeSize)
	for _, devices := range []int{1, 4} {
		b.Run(fmt.Sprint(devices, " devices"), func(b *testing.B) {
			base := liveMemory()
			r := bigRoute(b, canWrite(b), helpers.TransportConfig{}, devices, src, dst)
			var short, long time.Duration
			for b.Loop() {
				for at := 0; at < hugeSize; at += hugeSize / 10 {
					part := efatest.Must(r.far.region.Remote().Slice(at, hugeSize/10))(b)
					short += timed(b, func() error { return r.movePart(b.Context(), part, helpers.TransferConfig{Offset: at}) })
				}
				long += timed(b, func() error { return r.move(b.Context(), helpers.TransferConfig{}) })
			}
			peak := base
			require.NoError(b, r.move(b.Context(), helpers.TransferConfig{Progress: func(int, int) {
				peak = max(peak, liveMemory())
				time.Sleep(20 * time.Millisecond)
			}}))
			b.ReportMetric(long.Seconds()/float64(b.N), "s/5GiB")
			b.ReportMetric(short.Seconds()/float64(10*b.N), "s/512MiB")
			b.ReportMetric(float64(long)/float64(short), "x-linear")
			b.ReportMetric(float64(peak-base)/1024, "extra-KiB")
		})
	}
}

func timed(b *testing.B, f func() error) time.Duration {
	start := time.Now()
	require.NoError(b, f())
	return time.Since(start)
}

// BenchmarkTransferAgainstBareLoop moves the same 256 MiB by turns with a transfer and
// with two loops that only post and reap, in the same chunks and with as many in flight.
// One loop polls and the other waits. It reports the median of the transfer's throughput
// as a share of each loop's.
func BenchmarkTransferAgainstBareLoop(b *testing.B) {
	const size, inFlight = 256 << 20, 16
	src, dst := bigBuffers(b, size)
	write := canWrite(b)
	for _, c := range []struct{ devices, chunk int }{{1, 1 << 20}, {4, 1 << 20}, {1, 64 << 10}} {
		b.Run(fmt.Sprintf("%d devices/%d KiB", c.devices, c.chunk>>10), func(b *testing.B) {
			r := bigRoute(b, write, helpers.TransportConfig{ChunkSize: c.chunk, MaxInFlight: inFlight * c.chunk}, c.devices, src, dst)
			loop := newBareLoop(b, r, c.devices, c.chunk)
			var ofPolling, ofWaiting []float64
			for b.Loop() {
				polling := timed(b, func() error { return loop.run(inFlight, (*efa.CQ).Poll) })
				ours := timed(b, func() error { return r.move(b.Context(), helpers.TransferConfig{}) })
				waiting := timed(b, func() error { return loop.runWaiting(b.Context(), inFlight) })
				ofPolling, ofWaiting = append(ofPolling, float64(polling)/float64(ours)), append(ofWaiting, float64(waiting)/float64(ours))
			}
			b.ReportMetric(100*slices.Sorted(slices.Values(ofPolling))[b.N/2], "%-of-polling")
			b.ReportMetric(100*slices.Sorted(slices.Values(ofWaiting))[b.N/2], "%-of-waiting")
		})
	}
}

// bareLoop has a QP on each device, and an equal part of the requests ready for each.
type bareLoop []bareQueue

type bareQueue struct {
	*efatest.Node
	wrs          []efa.SendWR
	posted, done int
}

func newBareLoop(b *testing.B, r *route, devices, chunk int) (loop bareLoop) {
	share := len(r.near.buf) / devices
	for i := range devices {
		near, far := efatest.NewNode(b, efatest.Config{Device: nearDevices[i]}), efatest.NewNode(b, efatest.Config{Device: farDevices[i]})
		far.Resolve(near)
		local, remote := near.Register(r.near.buf[i*share:][:share]), far.Register(r.far.buf[i*share:][:share]).Remote()
		requests := helpers.ReadWRs
		if r.write {
			requests = helpers.WriteWRs
		}
		loop = append(loop, bareQueue{Node: near, wrs: efatest.Must(requests(local, near.Resolve(far), remote, helpers.ChunkConfig{Size: chunk}))(b)})
	}
	return loop
}

// runWaiting gives each device a goroutine, which sleeps in Wait.
func (loop bareLoop) runWaiting(ctx context.Context, inFlight int) error {
	errs := make([]error, len(loop))
	var devices sync.WaitGroup
	for i := range loop {
		devices.Go(func() {
			errs[i] = loop[i:i+1].run(inFlight, func(cq *efa.CQ, wcs []efa.WC) (int, error) { return cq.Wait(ctx, wcs) })
		})
	}
	devices.Wait()
	return errors.Join(errs...)
}

func (loop bareLoop) run(inFlight int, reap func(*efa.CQ, []efa.WC) (int, error)) error {
	queues, wcs := slices.Clone(loop), make([]efa.WC, inFlight)
	for left := len(loop) * len(loop[0].wrs); left > 0; {
		for i := range queues {
			q := &queues[i]
			batch := q.wrs[q.posted:min(q.done+inFlight, len(q.wrs))]
			postErr := q.QP.PostSend(batch...)
			n, err := reap(q.CQ, wcs)
			for j := range n {
				err = cmp.Or(err, wcs[j].Err())
			}
			if err = cmp.Or(postErr, err); err != nil {
				return err
			}
			q.posted += len(batch)
			q.done += n
			left -= n
		}
	}
	return nil
}
