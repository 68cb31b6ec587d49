package engine_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/helpers/internal/engine"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// docs/performance.md has these benchmarks' figures. They go through package helpers.

const (
	depth = 128 // the default QueueDepth
	batch = 64
)

// rig is two linked Transports, and beside them a bare QP on each of the same cards.
type rig struct {
	b         *testing.B
	near, far *helpers.Transport
	out, in   *helpers.Link
	src       *helpers.Region
	landing   *helpers.Region // what dst is
	dst       helpers.RemoteRegion
	bare      []*bareQueue
}

type bareQueue struct {
	*efatest.Node
	to           efa.Dest
	src          *efa.MR
	dst          efa.Remote
	pages        []efa.Segment
	posted, done int
	wrs          [batch]efa.SendWR
	wcs          [batch]efa.WC
}

func newRig(b *testing.B, direct bool, cards, size int) *rig {
	if efatest.Release(b) < 60 {
		b.Skip("needs rdma-core 60")
	}
	cfg, src, dst := helpers.TransportConfig{Direct: direct, Timeout: time.Hour}, bytes.Repeat([]byte{1}, size), bytes.Repeat([]byte{2}, size)
	r := &rig{b: b, near: open(b, cfg, 0, cards), far: open(b, cfg, cards%32, cards)}
	r.link(src, dst)
	for i := range cards {
		node := efatest.Config{Device: fmt.Sprint("efa_", i)}
		if direct {
			node.CQEx = &efa.CQExConfig{Direct: true}
		}
		from, to := efatest.NewNode(b, node), efatest.NewNode(b, efatest.Config{Device: fmt.Sprint("efa_", (cards+i)%32)})
		to.Resolve(from)
		r.bare = append(r.bare, &bareQueue{Node: from, to: from.Resolve(to), src: from.Register(src), dst: to.Register(dst).Remote()})
	}
	return r
}

// link registers the memory, and connects the Transports.
func (r *rig) link(src, dst []byte) {
	r.src = efatest.Own(r.near.Register(src, 0))(r.b)
	r.landing = efatest.Own(r.far.Register(dst, access))(r.b)
	r.dst = r.landing.Remote()
	r.out, r.in = connect(r.b, r.near, r.far)
}

func check(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}

func (r *rig) start(pages []efa.Segment) *helpers.Transfer {
	t, err := r.out.StartWrite(r.b.Context(), r.dst, r.src, pages, helpers.TransferConfig{})
	check(r.b, err)
	return t
}

// share gives each bare queue an equal part of pages.
func (r *rig) share(pages []efa.Segment) {
	for i, q := range r.bare {
		n := len(pages) / len(r.bare)
		q.pages = pages[i*n:][:n]
		q.posted = 0
		q.done = 0
	}
}

// fill posts pages until the queue is full.
func (q *bareQueue) fill(b *testing.B) {
	for {
		pages := q.pages[q.posted:min(q.posted+batch, q.done+depth, len(q.pages))]
		if len(pages) == 0 {
			return
		}
		for i, page := range pages {
			src, srcErr := q.src.SGE(page.Local, page.Len)
			dst, dstErr := q.dst.Slice(page.Remote, page.Len)
			if srcErr != nil || dstErr != nil {
				b.Fatal(srcErr, dstErr)
			}
			q.wrs[i] = efa.Write(uint64(q.posted+i), q.to, dst, src)
		}
		check(b, q.QP.PostSend(q.wrs[:len(pages)]...))
		q.posted += len(pages)
	}
}

// reap takes one batch of completions, and posts as many pages.
func (q *bareQueue) reap(b *testing.B, wait bool) (n int) {
	var err error
	if wait {
		n, err = q.CQ.Wait(context.Background(), q.wcs[:])
	} else {
		n, err = q.CQ.Poll(q.wcs[:])
	}
	check(b, err)
	for i := range n {
		if q.wcs[i].Status != efa.WCSuccess {
			b.Fatal(q.wcs[i].Err())
		}
	}
	q.done += n
	q.fill(b)
	return n
}

func (r *rig) bareIsDone() bool {
	return !slices.ContainsFunc(r.bare, func(q *bareQueue) bool { return q.done < len(q.pages) })
}

// runBare moves pages with one goroutine, which waits on each queue in turn, or polls it.
func (r *rig) runBare(pages []efa.Segment, wait bool) {
	r.share(pages)
	for _, q := range r.bare {
		q.fill(r.b)
	}
	for !r.bareIsDone() {
		for _, q := range r.bare {
			if q.done < len(q.pages) {
				q.reap(r.b, wait)
			}
		}
	}
}

// scatter pairs count pages at random, within slots pages of memory.
func scatter(count, slots, size int) (pages []efa.Segment) {
	dice := rand.New(rand.NewPCG(1, 2))
	for range count {
		pages = append(pages, efa.Segment{Local: dice.IntN(slots) * size, Remote: dice.IntN(slots) * size, Len: size})
	}
	return pages
}

func timed(f func()) float64 {
	start := time.Now()
	f()
	return float64(time.Since(start))
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

const pagesPerCall = 4096

func eachShape(b *testing.B, cardCounts []int, run func(b *testing.B, r *rig, size int)) {
	for _, path := range []string{"provider", "direct"} {
		for _, cards := range cardCounts {
			for _, size := range []int{256, 4 << 10, 32 << 10} {
				b.Run(fmt.Sprintf("%s/%d cards/%d B", path, cards, size), func(b *testing.B) {
					run(b, newRig(b, path == "direct", cards, pagesPerCall*size), size)
					b.ReportMetric(0, "ns/op")
				})
			}
		}
	}
}

// BenchmarkPageRate reports a transfer's pages a second as a share of a bare loop's, both
// of one that polls and of one that waits, and a transfer's allocations.
func BenchmarkPageRate(b *testing.B) {
	eachShape(b, []int{1, 4}, func(b *testing.B, r *rig, size int) {
		pages := scatter(pagesPerCall, pagesPerCall, size)
		transfer := func() { check(b, r.start(pages).Wait()) }
		var ofPolling, ofWaiting []float64
		for b.Loop() {
			polling, ours, waiting := timed(func() { r.runBare(pages, false) }), timed(transfer), timed(func() { r.runBare(pages, true) })
			ofPolling, ofWaiting = append(ofPolling, polling/ours), append(ofWaiting, waiting/ours)
		}
		b.ReportMetric(median(ofPolling), "x-polling")
		b.ReportMetric(median(ofWaiting), "x-waiting")
		b.ReportMetric(testing.AllocsPerRun(3, transfer), "allocs/transfer")
		b.ReportMetric(mostFences(r.near, r.far), "fences")
	})
}

// BenchmarkPageCPU times the host's work for a page, with the emulator paused and its work
// untimed. The pollers' work is done on the benchmark's goroutine.
func BenchmarkPageCPU(b *testing.B) {
	eachShape(b, []int{1, 4, 32}, func(b *testing.B, r *rig, size int) {
		// An emulated ring takes a page fault for each page on its first lap.
		check(b, r.start(scatter(2*4096*len(r.bare), 4096, 1)).Wait())
		r.runBare(scatter(2*4096*len(r.bare), 4096, 1), true)
		e := engineOf(r.near)
		e.HoldPollers()
		fabric := efatest.Pause(b)
		ours := func(pages []efa.Segment) float64 {
			var t *helpers.Transfer
			total := timed(func() { t = r.start(pages) })
			for !t.Settled() {
				fabric.Drain()
				total += timed(e.Reap)
			}
			check(b, t.Wait())
			return total / float64(len(pages))
		}
		bare := func(pages []efa.Segment) float64 {
			r.share(pages)
			round := func() {
				for _, q := range r.bare {
					for q.reap(b, false) == batch {
						continue
					}
				}
			}
			total := timed(round)
			for !r.bareIsDone() {
				fabric.Drain()
				total += timed(round)
			}
			return total / float64(len(pages))
		}
		pages, tenfold := scatter(pagesPerCall, pagesPerCall, size), scatter(10*pagesPerCall, pagesPerCall, size)
		var costs, ofBare, growth []float64
		for b.Loop() {
			cost := ours(pages)
			costs, ofBare = append(costs, cost), append(ofBare, cost/bare(pages))
			if size == 256 {
				growth = append(growth, ours(tenfold)/cost)
			}
		}
		b.ReportMetric(median(costs), "ns/page")
		b.ReportMetric(median(ofBare), "x-bare")
		if growth != nil {
			b.ReportMetric(median(growth), "x-at-tenfold")
		}
	})
}

// medianTime runs f a hundred times.
func medianTime(f func()) float64 {
	times := make([]float64, 100)
	for i := range times {
		times[i] = timed(f)
	}
	return median(times)
}

func (r *rig) write() { check(r.b, r.out.Write(r.b.Context(), r.dst, r.src, helpers.TransferConfig{})) }

// BenchmarkSmallWrite compares a Write of 64 bytes with a raw post and Wait.
func BenchmarkSmallWrite(b *testing.B) {
	for _, cards := range []int{1, 4} {
		b.Run(fmt.Sprint(cards, " cards"), func(b *testing.B) {
			r := newRig(b, false, cards, 64)
			next := 0
			raw := func() { // it takes the cards round robin too
				q := r.bare[next%cards]
				next++
				check(b, q.QP.PostSend(efa.Write(0, q.to, q.dst, q.src.All())))
				_, err := q.CQ.Wait(b.Context(), q.wcs[:])
				check(b, err)
			}
			var times, ratios []float64
			for b.Loop() {
				ours := medianTime(r.write)
				times, ratios = append(times, ours), append(ratios, ours/medianTime(raw))
			}
			b.ReportMetric(median(times), "ns/op")
			b.ReportMetric(median(ratios), "x-raw")
		})
	}
}

// BenchmarkBesideSilentLinks compares a healthy peer's writes on a card that has 100 silent
// links, with 256 calls blocked on each, to those without them. The emulator slows with each
// request that it holds, so for the second ratio a bare QP has it hold as many meanwhile.
func BenchmarkBesideSilentLinks(b *testing.B) {
	for _, size := range []int{64, 1 << 20} {
		b.Run(fmt.Sprint(size, " B"), func(b *testing.B) {
			r, silent := newRig(b, false, 1, size), open(b, helpers.TransportConfig{}, 31, 1)
			measure := func() float64 {
				var times []float64
				for start := time.Now(); time.Since(start) < time.Second; {
					times = append(times, timed(r.write))
				}
				return median(times)
			}
			dst, fabric := efatest.Own(silent.Register(make([]byte, 64), access))(b).Remote(), efatest.Fabric(b)
			var ofAlone, ofHeld []float64
			for b.Loop() {
				alone := measure()
				ctx, cancel := context.WithCancel(b.Context())
				var calls sync.WaitGroup
				links := make([]*helpers.Link, 100)
				for i := range links {
					links[i], _ = connect(b, r.near, silent)
				}
				check(b, fabric.SilenceLink("efa_31", time.Hour))
				for _, link := range links {
					for range 256 {
						calls.Go(func() { assert.ErrorIs(b, link.Write(ctx, dst, r.src, helpers.TransferConfig{}), context.Canceled) })
					}
				}
				beside, held := measure(), r.near.Stats().Devices[0].InFlight
				cancel()
				calls.Wait()

				other := efatest.NewNode(b, efatest.Config{Device: "efa_30", CQ: efa.CQConfig{Entries: 100 * 256}})
				to, qps := other.Resolve(efatest.NewNode(b, efatest.Config{Device: "efa_31"})), []*efa.QP{}
				for ; held > 0; held -= 4096 {
					qps = append(qps, other.NewQP(efa.QPConfig{MaxSendWR: 4096}))
					check(b, qps[len(qps)-1].PostWrites(0, to, other.MR.Remote(), other.MR, scatter(min(held, 4096), 1, 64)))
				}
				ofAlone, ofHeld = append(ofAlone, beside/alone), append(ofHeld, beside/measure())
				check(b, engine.CloseAll(qps))
				check(b, fabric.HealLink("efa_31"))
			}
			b.ReportMetric(median(ofAlone), "x-alone")
			b.ReportMetric(median(ofHeld), "x-as-many-held")
		})
	}
}

// BenchmarkNoticeAmongWaits compares a notice's time beside 10,000 blocked Waits with that beside 100.
func BenchmarkNoticeAmongWaits(b *testing.B) {
	r := newRig(b, false, 1, 1)
	beside := func(count helpers.Tag) float64 {
		ctx, cancel := context.WithCancel(b.Context())
		var waits sync.WaitGroup
		defer waits.Wait()
		defer cancel()
		for tag := range count {
			waits.Go(func() { _ = r.in.Wait(ctx, 2+tag) })
		}
		time.Sleep(100 * time.Millisecond) // for all to block
		return medianTime(func() { check(b, cmp.Or(r.out.Notify(ctx, 1), r.in.Wait(ctx, 1))) })
	}
	var ratios []float64
	for b.Loop() {
		ratios = append(ratios, beside(10_000)/beside(100))
	}
	b.ReportMetric(median(ratios), "x-at-100")
}

// BenchmarkIdle reports the CPU that 32 cards and 1,000 links use: idle, and once Done has
// been called on every link, so that each probes its peer.
func BenchmarkIdle(b *testing.B) {
	t := open(b, helpers.TransportConfig{}, 0, 32)
	var links []*helpers.Link
	for range 500 {
		out, in := connect(b, t, t)
		check(b, out.Notify(b.Context(), 1))
		links = append(links, out, in)
	}
	used := func() float64 {
		var usage syscall.Rusage
		check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return float64(usage.Utime.Nano() + usage.Stime.Nano())
	}
	percent := func() float64 {
		runtime.GC()
		before := used()
		elapsed := timed(func() { time.Sleep(3 * time.Second) })
		return 100 * (used() - before) / elapsed
	}
	var idle float64
	for b.Loop() {
		idle = percent()
	}
	for _, link := range links {
		link.Done()
	}
	b.ReportMetric(idle, "%-idle")
	b.ReportMetric(percent(), "%-watched")
}
