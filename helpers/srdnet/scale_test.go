package srdnet_test

import (
	"errors"
	"hash/crc32"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/helpers/srdnet"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func liveHeap() int {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAThousandConnectionsMoveDataAtOnceAndThenCostLittle(t *testing.T) {
	const size = 20_000
	pairs := scaled(1000)
	client, s := open(t, srdnet.Config{}), listen(t, srdnet.Config{})
	data := efatest.Pattern(8, size+2*pairs)
	heap, goroutines := liveHeap(), runtime.NumGoroutine()
	var ends []net.Conn
	for range pairs {
		a, b := connect(t, client, s)
		ends = append(ends, a, b)
	}

	var group sync.WaitGroup
	begin := make(chan struct{})
	for i, c := range ends {
		group.Go(func() {
			<-begin
			sum := crc32.NewIEEE()
			writeErr := write(c, data[i:][:size])
			_, readErr := io.CopyBuffer(sum, io.LimitReader(c, size), make([]byte, 4096))
			assert.NoError(t, errors.Join(writeErr, readErr))
			assert.Equal(t, crc32.ChecksumIEEE(data[i^1:][:size]), sum.Sum32())
		})
	}
	close(begin)
	group.Wait()

	eventually(t, "idle connections hold goroutines", func() bool { return runtime.NumGoroutine() <= goroutines })
	each := (liveHeap() - heap) / len(ends)
	t.Logf("an idle connection takes %d bytes, with what the test keeps for it", each)
	require.Less(t, each, 16<<10)
}

// allocations counts those that this package's code has made itself, in any goroutine. It
// leaves out the runtime's for a goroutine that blocks, and the pool's for new pages.
func allocations() (total int64) {
	runtime.GC()
	runtime.GC() // the profile lags by two cycles
	n, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, n+1000)
	n, _ = runtime.MemProfile(records, true)
	for _, record := range records[:n] {
		frames := runtime.CallersFrames(record.Stack())
		for frame, more := frames.Next(); more; frame, more = frames.Next() {
			if strings.HasPrefix(frame.Function, "sync.") || strings.HasPrefix(frame.Function, "github.com/efa-go/verbs/efa.(*CQ).Wait") ||
				strings.Contains(frame.Function, "srdnet.init") {
				break
			}
			if strings.Contains(frame.Function, "/srdnet.") {
				total += record.AllocObjects
				break
			}
		}
	}
	return total
}

func TestASteadyReadOrWriteAllocatesNothing(t *testing.T) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	const rounds = 500
	a, b := pipe(t, srdnet.Config{})
	buf := make([]byte, 30_000)
	run := func() {
		for i := range rounds {
			message := buf[:1+i*59]
			check(write(a, message))
			_, err := io.ReadFull(b, message)
			check(err)
		}
	}
	run()
	runtime.MemProfileRate = 1
	before := allocations()
	run()
	require.Less(t, allocations()-before, int64(rounds/50), "only a list that grows may allocate")
	require.Error(t, errors.Join(a.Close(), readError(a)))
	require.Greater(t, allocations(), before, "the count sees an error being made")
}
