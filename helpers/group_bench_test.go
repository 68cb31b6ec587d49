//go:build linux

package helpers_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/grouptest"
)

// traffic is what ranks have sent to rank 0 and got from it, heartbeats aside.
type traffic struct{ messages, delivered atomic.Int64 }

type countingStore struct {
	helpers.Store
	*traffic
}

func (s countingStore) Put(ctx context.Context, key string, value []byte) error {
	s.messages.Add(2) // a request and its answer
	return s.Store.Put(ctx, key, value)
}

func (s countingStore) Delete(ctx context.Context, key string) error {
	s.messages.Add(2)
	return s.Store.Delete(ctx, key)
}

func (s countingStore) Watch(ctx context.Context, prefix string, visit func(helpers.Event) bool) error {
	s.messages.Add(2) // its start and its end
	return s.Store.Watch(ctx, prefix, func(e helpers.Event) bool {
		s.messages.Add(1)
		s.delivered.Add(int64(len(e.Value)))
		return visit(e)
	})
}

func TestAllGatherCostsARankAFewMessages(t *testing.T) {
	for _, size := range []int{4, 40} {
		grouptest.Each(openGroups(t, size), func(g helpers.Group) {
			var own traffic
			g.Store = countingStore{g.Store, &own}
			_, err := helpers.AllGather(efatest.Context(t), g, g.Rank)
			assert.NoError(t, err)
			if g.Rank > 0 {
				assert.LessOrEqual(t, own.messages.Load(), int64(18))
			}
		})
	}
}

const benchRanksVariable = "BENCH_GROUP_RANKS"

// benchValue is about as long as the address of a Transport with 32 cards.
var benchValue = strings.Repeat("x", 1000)

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkGroup measures rank 0 as it admits the others, which run in a second process, and
// makes one AllGather with them.
func BenchmarkGroup(b *testing.B) {
	if spec := os.Getenv(benchRanksVariable); spec != "" {
		runOtherRanks(b, spec)
	}
	for _, size := range []int{100, 1000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			var messages, delivered float64
			start := cpuTime(b)
			for b.Loop() {
				zero := openGroup(b, groupConfig(0, size, anyPort))
				others := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkGroup$")
				others.Env = append(os.Environ(), "EFASIM=off", fmt.Sprint(benchRanksVariable, "=", size, " ", zero.Addr()))
				gathered := background(func() error { return errorOf(helpers.AllGather(b.Context(), zero, benchValue)) })
				out := string(efatest.Must(others.Output())(b))
				require.NoError(b, <-gathered)
				efatest.Must(fmt.Sscan(out[strings.LastIndex(out, "=")+1:], &messages, &delivered))(b)
			}
			cpu := (cpuTime(b) - start).Seconds() / float64(b.N)
			b.ReportMetric(messages/float64(size-1), "messages/rank")
			b.ReportMetric(delivered/1e6, "MB-delivered")
			b.ReportMetric(cpu*1e3, "rank0-cpu-ms")
		})
	}
}

func runOtherRanks(b *testing.B, spec string) {
	var size int
	var address string
	efatest.Must(fmt.Sscan(spec, &size, &address))(b)
	var total traffic
	var ranks sync.WaitGroup
	for rank := 1; rank < size; rank++ {
		ranks.Go(func() {
			g := efatest.Must(helpers.OpenGroup(b.Context(), groupConfig(rank, size, address)))(b)
			defer g.Close()
			counted := helpers.Group{Store: countingStore{g.Store, &total}, Rank: rank, Size: size}
			total.messages.Add(3) // hello, welcome and bye
			efatest.Must(helpers.AllGather(b.Context(), counted, benchValue))(b)
		})
	}
	ranks.Wait()
	fmt.Println("=", total.messages.Load(), total.delivered.Load())
	os.Exit(0)
}
