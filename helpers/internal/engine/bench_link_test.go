package engine_test

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// mostFences returns the fences of the card that has had most.
func mostFences(transports ...*helpers.Transport) (most float64) {
	for _, t := range transports {
		for _, device := range t.Stats().Devices {
			most = max(most, float64(device.Fences))
		}
	}
	return most
}

// BenchmarkLease compares a lease and its Close with a Notify and the peer's reply.
func BenchmarkLease(b *testing.B) {
	r := newRig(b, false, 4, 64)
	ctx, cancel := context.WithCancel(b.Context())
	var echo sync.WaitGroup
	defer echo.Wait()
	defer cancel()
	echo.Go(func() {
		for r.out.Wait(ctx, 1) == nil && r.out.Notify(ctx, 2) == nil {
			continue
		}
	})
	lease := func() {
		lease, err := r.in.Lease(r.landing)
		lease.Remote()
		check(b, cmp.Or(err, lease.Close()))
	}
	roundTrip := func() { check(b, cmp.Or(r.in.Notify(ctx, 1), r.in.Wait(ctx, 2))) }
	var ratios []float64
	for b.Loop() {
		ratios = append(ratios, medianTime(lease)/medianTime(roundTrip))
	}
	b.ReportMetric(median(ratios), "x-notify-and-reply")
	b.ReportMetric(mostFences(r.near, r.far), "fences")
}

// BenchmarkCloseDeadLinks closes 1,000 links to a silent host, one after another.
func BenchmarkCloseDeadLinks(b *testing.B) {
	var fences float64
	for b.Loop() {
		near, far := open(b, helpers.TransportConfig{}, 0, 2), open(b, helpers.TransportConfig{}, 2, 1)
		links := make([]*helpers.Link, 1000)
		for i := range links {
			links[i], _ = connect(b, near, far)
		}
		check(b, efatest.Fabric(b).SilenceLink("efa_2", time.Hour))
		b.ReportMetric(timed(func() {
			for _, link := range links {
				check(b, link.Close())
			}
		})/1e9, "s-for-all")
		fences = max(fences, mostFences(near))
		check(b, cmp.Or(efatest.Fabric(b).HealLink("efa_2"), near.Close(), far.Close()))
	}
	b.ReportMetric(fences, "fences/card")
}

// limit caps some cards, from the first on, for the rest of the benchmark.
func limit(b *testing.B, rates ...int) {
	for card, rate := range rates {
		device := fmt.Sprint("efa_", card)
		check(b, efatest.Fabric(b).LimitBandwidth(device, rate))
		b.Cleanup(func() { check(b, efatest.Fabric(b).LimitBandwidth(device, 0)) })
	}
}

const cardRate = 50 << 20

// BenchmarkSlowCard compares a transfer over four cards, one at a sixteenth of the speed, with one over the
// other three. Each pair of Transports has had five transfers to learn from.
func BenchmarkSlowCard(b *testing.B) {
	limit(b, cardRate, cardRate, cardRate, cardRate/16)
	four, three := newRig(b, false, 4, 8<<20), &rig{b: b}
	three.near = open(b, helpers.TransportConfig{}, 0, 3)
	three.far = open(b, helpers.TransportConfig{}, 4, 3)
	three.link(make([]byte, 8<<20), make([]byte, 8<<20))
	for range 5 {
		four.write()
		three.write()
	}
	first := timed(four.write) / timed(three.write)
	var ratios []float64
	for b.Loop() {
		ratios = append(ratios, timed(four.write)/timed(three.write))
	}
	b.ReportMetric(first, "x-three-at-sixth")
	b.ReportMetric(median(ratios), "x-three")
}

// BenchmarkEqualCards compares the rate over four equal cards with the sum of their caps.
func BenchmarkEqualCards(b *testing.B) {
	for _, size := range []int{8 << 20, 64 << 20} {
		b.Run(fmt.Sprint(size>>20, " MiB"), func(b *testing.B) {
			limit(b, cardRate, cardRate, cardRate, cardRate)
			r := newRig(b, false, 4, size)
			var shares []float64
			for b.Loop() {
				shares = append(shares, float64(size)/(timed(r.write)/1e9)/(4*cardRate))
			}
			b.ReportMetric(median(shares), "x-sum")
		})
	}
}

// BenchmarkNoticeBesideBusyPeers counts the bytes that a card moves for 24 peers while a notice to another waits.
func BenchmarkNoticeBesideBusyPeers(b *testing.B) {
	for _, rate := range []int{cardRate, 8 * cardRate} {
		b.Run(fmt.Sprint(rate>>20, " MiB a second"), func(b *testing.B) {
			limit(b, rate)
			r := newRig(b, false, 1, 16<<20)
			landing := make([]byte, 16<<20)
			ctx, cancel := context.WithCancel(b.Context())
			var links []*helpers.Link
			var busy sync.WaitGroup
			defer busy.Wait()
			defer cancel()
			for peer := range 24 {
				far := open(b, helpers.TransportConfig{}, 2+peer, 1)
				link, _ := connect(b, r.near, far)
				links = append(links, link)
				dst := efatest.Own(far.Register(landing, access))(b).Remote()
				busy.Go(func() {
					for link.Write(ctx, dst, r.src, helpers.TransferConfig{}) == nil {
						continue
					}
				})
			}
			written := func() int64 { return r.near.Stats().Devices[0].Writes.Bytes }
			var most, marked int64
			time.Sleep(time.Second) // for the last peer to get its share
			var earlier []int64
			for _, link := range links {
				earlier = append(earlier, link.Paths()[0].Bytes)
			}
			for b.Loop() {
				time.Sleep(200 * time.Millisecond)
				before := written()
				check(b, r.out.Notify(ctx, 1))
				most = max(most, written()-before)
			}
			least, greatest := written(), int64(0)
			for i, link := range links {
				path := link.Paths()[0]
				least = min(least, path.Bytes-earlier[i])
				greatest = max(greatest, path.Bytes-earlier[i])
				if path.Err != nil {
					marked++
				}
			}
			b.ReportMetric(float64(most)/(1<<20), "MiB-ahead")
			b.ReportMetric(float64(marked), "paths-marked")
			b.ReportMetric(float64(least)/float64(greatest), "least/most-moved")
		})
	}
}

// BenchmarkPageRuns counts the requests for pages that come in runs of 16.
func BenchmarkPageRuns(b *testing.B) {
	const size, run, runs = 32 << 10, 16, 128
	r := newRig(b, false, 4, 2*runs*run*size)
	var pages []efa.Segment
	for i := range runs {
		for page := range run {
			pages = append(pages, efa.Segment{Local: (2*i*run + page) * size, Remote: (2*(runs-1-i)*run + page) * size, Len: size})
		}
	}
	requests := func() (sum int64) {
		for _, device := range r.near.Stats().Devices {
			sum += device.Writes.Requests
		}
		return sum
	}
	var counts []float64
	for b.Loop() {
		before := requests()
		check(b, r.start(pages).Wait())
		counts = append(counts, float64(requests()-before)/runs)
	}
	b.ReportMetric(median(counts), "requests/run")
}

// BenchmarkQueuedTransfers compares the cost of each of 200,000 queued transfers with that of each of 20,000.
func BenchmarkQueuedTransfers(b *testing.B) {
	for _, cut := range []bool{false, true} {
		b.Run(fmt.Sprint("a path is down: ", cut), func(b *testing.B) {
			r, page := newRig(b, false, 4, 64), []efa.Segment{{Len: 64}}
			if cut {
				check(b, efatest.Fabric(b).CutLink("efa_7"))
				defer func() { check(b, efatest.Fabric(b).HealLink("efa_7")) }()
			}
			each := func(count int) float64 {
				transfers := make([]*helpers.Transfer, count)
				return timed(func() {
					efatest.Fabric(b).Pause()
					for i := range transfers {
						var err error
						transfers[i], err = r.out.StartWrite(context.Background(), r.dst, r.src, page, helpers.TransferConfig{})
						check(b, err)
					}
					efatest.Fabric(b).Resume()
					for _, t := range transfers {
						check(b, t.Wait())
					}
				}) / float64(count)
			}
			each(100)
			var ratios []float64
			for b.Loop() {
				ratios = append(ratios, each(200_000)/each(20_000))
			}
			b.ReportMetric(median(ratios), "x-at-tenfold")
		})
	}
}
