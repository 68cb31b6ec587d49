//go:build linux && cgo

package efasim_test

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
)

// These measure the emulator, and say nothing about EFA.

func BenchmarkStartUp(b *testing.B) {
	for _, devices := range []int{2, efasim.MaxDevices} {
		b.Run(fmt.Sprint(devices, " devices"), func(b *testing.B) {
			cfg := efasim.Config{Devices: slices.Repeat([]efasim.Profile{profile("p6")}, devices)}
			for b.Loop() {
				f := must(efasim.StartDetached(cfg))
				b.StopTimer()
				require.NoError(b, f.Close())
				b.StartTimer()
			}
		})
	}
}

func BenchmarkOpenAndClose(b *testing.B) {
	for b.Loop() {
		h := &host{t: b, ctx: must(openDevice(devA))}
		h.pd = must(verbs.AllocPD(h.ctx))
		must(h.tryQP(h.config(on(must(verbs.CreateCQ(h.ctx, 256, nil, nil, 0))))))
		require.NoError(b, verbs.CloseDevice(h.ctx))
	}
}

func succeed(n *node, completions int) {
	for range completions {
		if wc := n.next(); wc.Status != verbs.WCSuccess {
			n.t.Fatal(wc.Status)
		}
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	x, y, toY := pair(b)
	toX := y.resolve(x)
	var times []time.Duration
	for b.Loop() {
		x.recv(1, x.sge(0, 64))
		y.recv(1, y.sge(0, 64))
		start := time.Now()
		x.post(send(2, toY, x.sge(64, 64)))
		succeed(y, 1)
		y.post(send(2, toX, y.sge(64, 64)))
		succeed(x, 2)
		times = append(times, time.Since(start))
		succeed(y, 1)
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1e6, "median-µs")
	b.ReportMetric(times[len(times)*99/100].Seconds()*1e6, "p99-µs")
}

func BenchmarkWrite(b *testing.B) {
	needs(b, releaseWrite)
	for _, size := range []int{64, 1 << 20} {
		b.Run(fmt.Sprint(size, " bytes"), func(b *testing.B) {
			const depth = 32
			x, y, toY := pair(b)
			src, dst := x.register(depth*size, 0), y.register(depth*size, y.access())
			var batch []request
			for i := range depth {
				batch = append(batch, write(1, toY, dst.at(i*size), src.sge(i*size, size)))
			}
			b.SetBytes(int64(depth * size))
			for b.Loop() {
				x.post(batch...)
				succeed(x, depth)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*depth), "ns/request")
		})
	}
}

func BenchmarkDrain(b *testing.B) {
	f := paused(b)
	pair(b)
	for b.Loop() {
		f.Drain()
	}
}

func cpuTime(pid int) (total time.Duration) {
	for _, task := range must(os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))) {
		stat := must(os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/schedstat", pid, task.Name())))
		total += time.Duration(must(strconv.Atoi(strings.Fields(string(stat))[0])))
	}
	return total
}

func BenchmarkIdle(b *testing.B) {
	fabric(b)
	for _, qps := range []int{2, 256} {
		b.Run(fmt.Sprint(qps, " QPs"), func(b *testing.B) {
			h := newHost(b, devA)
			for range qps {
				h.newNode()
			}
			device := deviceOf(b, os.Getpid())
			before := cpuTime(device)
			for b.Loop() {
				time.Sleep(time.Second)
			}
			b.ReportMetric(100*float64(cpuTime(device)-before)/float64(b.Elapsed()), "%CPU")
		})
	}
}
