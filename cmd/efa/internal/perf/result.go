package perf

import (
	"maps"
	"math/bits"
	"slices"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/size"
)

// Result is what was measured for one size, over the pairs that have not failed and in
// both directions. Its JSON form is promised.
type Result struct {
	Size size.Bytes `json:"size"`
	Measurement
	Pairs []PairResult `json:"pairs,omitempty"`
}

// PairResult is what was measured for one direction of one pair.
type PairResult struct {
	// Pair is the index in Plan.Devices and Plan.PeerDevices.
	Pair int `json:"pair"`
	// From posted the requests, and To was their target.
	From string `json:"from"`
	To   string `json:"to"`
	// Reverse is set if From is the listener's.
	Reverse bool `json:"reverse"`
	Measurement
}

// Measurement is a count of messages and the time that they took.
type Measurement struct {
	Messages uint64 `json:"messages"`
	// Elapsed leaves out the time that Verify takes to fill and compare buffers.
	Elapsed           time.Duration `json:"elapsed_ns"`
	BytesPerSecond    float64       `json:"bytes_per_second"`
	MessagesPerSecond float64       `json:"messages_per_second"`
	// RoundTrip is set by PingPong.
	RoundTrip *RoundTrip `json:"round_trip,omitempty"`
}

// newMeasurement takes the round trips of a PingPong, and none otherwise.
func newMeasurement(length size.Bytes, messages uint64, elapsed time.Duration, trips latencies) Measurement {
	rate := float64(messages) / elapsed.Seconds()
	m := Measurement{Messages: messages, Elapsed: elapsed, MessagesPerSecond: rate, BytesPerSecond: rate * float64(length)}
	if len(trips) > 0 {
		m.RoundTrip = trips.summary()
	}
	return m
}

// RoundTrip sums up round-trip times, each cut to three significant digits.
type RoundTrip struct {
	Min  time.Duration `json:"min_ns"`
	P50  time.Duration `json:"p50_ns"`
	P90  time.Duration `json:"p90_ns"`
	P99  time.Duration `json:"p99_ns"`
	P999 time.Duration `json:"p99_9_ns"`
	Max  time.Duration `json:"max_ns"`
	// Histogram is left out for a single pair.
	Histogram []Bucket `json:"histogram,omitempty"`
}

// Bucket counts the times under Below that no earlier bucket has.
type Bucket struct {
	Below time.Duration `json:"below_ns"`
	Count uint64        `json:"count"`
}

// latencies counts times by their first three digits, so that a run of any length
// needs little memory.
type latencies map[time.Duration]uint64

func (l latencies) add(d time.Duration, count uint64) {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	l[d.Truncate(unit)] += count
}

func (l latencies) merge(other latencies) {
	for d, count := range other {
		l.add(d, count)
	}
}

// summary needs one time at least.
func (l latencies) summary() *RoundTrip {
	times := slices.Sorted(maps.Keys(l))
	ranks := make([]uint64, len(times)) // how many took this long or less
	var total uint64
	for i, d := range times {
		total += l[d]
		ranks[i] = total
	}
	perMille := func(n uint64) time.Duration {
		i, _ := slices.BinarySearch(ranks, (total*n+999)/1000)
		return times[i]
	}
	return &RoundTrip{
		Min: times[0], P50: perMille(500), P90: perMille(900), P99: perMille(990), P999: perMille(999), Max: perMille(1000),
		Histogram: l.histogram(times),
	}
}

// histogram has bounds that are a power of two microseconds.
func (l latencies) histogram(sorted []time.Duration) []Bucket {
	buckets := []Bucket{{Below: time.Microsecond << bits.Len64(uint64(sorted[0].Microseconds()))}}
	for _, d := range sorted {
		for last := buckets[len(buckets)-1].Below; d >= last; last *= 2 {
			buckets = append(buckets, Bucket{Below: 2 * last})
		}
		buckets[len(buckets)-1].Count += l[d]
	}
	return buckets
}
