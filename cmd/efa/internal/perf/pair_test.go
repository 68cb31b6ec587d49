package perf

import (
	"errors"
	"math"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// runEnds runs a client on efa_0 and efa_1 against a server on efa_2 and efa_3.
func runEnds(t *testing.T, c Config, seen *recorder) (clientErr, serverErr error) {
	client, server := c, c
	client.Devices = efatest.Must(inventory.Select([]string{"efa_0", "efa_1"}))(t)
	server.Devices = efatest.Must(inventory.Select([]string{"efa_2", "efa_3"}))(t)
	clientConn, serverConn := net.Pipe()
	served := make(chan error)
	go func() { served <- RunServer(t.Context(), serverConn, server, Quiet{}) }()
	return RunClient(t.Context(), clientConn, client, seen), <-served
}

// requireOnlyPair1Failed returns its cause.
func requireOnlyPair1Failed(t *testing.T, c Config, seen *recorder, err error) error {
	t.Helper()
	failed, ok := errors.AsType[*PairsError](err)
	require.True(t, ok && len(failed.Failures) == 1 && failed.Failures[0].Pair == 1, err)
	require.Len(t, seen.results, len(c.Sizes))
	for _, r := range seen.results {
		require.False(t, slices.ContainsFunc(r.Pairs, func(p PairResult) bool { return p.Pair != 0 }))
	}
	return failed.Failures[0].Err
}

func fourDevices() efasim.Config {
	return efasim.Config{Devices: efatest.Profiles("p5", "p5", "p5", "p5")}
}

func TestAnEchoThatFailsIsTheServersFailure(t *testing.T) {
	if !efatest.OwnFabric(t, fourDevices()) {
		return
	}
	c := newConfig(t, PingPong, Send)
	seen := &recorder{planned: func() { require.NoError(t, efatest.Fabric(t).FailNext("efa_3", efasim.AnyQP, efasim.Unresponsive)) }}
	clientErr, serverErr := runEnds(t, c, seen)
	require.True(t, FromPeer(requireOnlyPair1Failed(t, c, seen, clientErr)))
	require.False(t, FromPeer(requireOnlyPair1Failed(t, c, seen, serverErr)))
	require.ErrorContains(t, clientErr, `(efa_1 with the peer's efa_3): the peer says "request 0 failed`)
}

func TestABusyDeviceFailsOnlyItsPair(t *testing.T) {
	cfg := fourDevices()
	cfg.Devices[3].MaxQP = 1
	if !efatest.OwnFabric(t, cfg) {
		return
	}
	efatest.NewNode(t, efatest.Config{Device: "efa_3"})
	c, seen := newConfig(t, Bandwidth, Send), &recorder{}
	clientErr, serverErr := runEnds(t, c, seen)
	require.ErrorContains(t, requireOnlyPair1Failed(t, c, seen, clientErr), "QP limit")
	require.ErrorIs(t, serverErr, ErrBusy)
}

func TestASilentPairDoesNotCountAgainstTheOthers(t *testing.T) {
	if !efatest.OwnFabric(t, fourDevices()) {
		return
	}
	require.NoError(t, efatest.Fabric(t).SilenceLink("efa_3", time.Hour))
	c, seen := newConfig(t, Bandwidth, Send), &recorder{}
	c.Verify, c.Bidirectional, c.Timeout = true, true, 2*time.Second
	clientErr, _ := runEnds(t, c, seen)
	require.ErrorContains(t, requireOnlyPair1Failed(t, c, seen, clientErr), "nothing completed for 2s")
	require.Less(t, seen.results[0].Elapsed, c.Timeout)
}

func TestASlowPairIsNotTakenForASilentPeer(t *testing.T) {
	t.Parallel()
	if !efatest.OwnFabric(t, fourDevices()) {
		return
	}
	c, seen := newConfig(t, Bandwidth, Send), &recorder{}
	c.Sizes, c.Timeout = []size.Bytes{8 * size.KiB}, 2*time.Second
	require.NoError(t, efatest.Fabric(t).LimitBandwidth("efa_3", c.Depth*int(c.Sizes[0])/5)) // a queueful takes 5 s
	clientErr, serverErr := runEnds(t, c, seen)
	require.NoError(t, errors.Join(clientErr, serverErr))
	require.Len(t, seen.results[0].Pairs, 2)
}

func TestWhenEveryPairFailsTheErrorIsTheirs(t *testing.T) {
	if !efatest.OwnFabric(t, fourDevices()) {
		return
	}
	require.NoError(t, efatest.Fabric(t).CutLink("efa_0"))
	require.NoError(t, efatest.Fabric(t).CutLink("efa_1"))
	c := newConfig(t, PingPong, Send)
	for range 20 { // the ends race to stop
		clientErr, serverErr := runEnds(t, c, &recorder{})
		require.IsType(t, &PairsError{}, clientErr)
		require.IsType(t, &PairsError{}, serverErr)
		require.False(t, FromPeer(clientErr))
	}
}

func TestASustainedRunIsOneCheckedStep(t *testing.T) {
	c := newConfig(t, Bandwidth, Read)
	c.Verify, c.Sustain, c.Duration = true, true, 20*time.Millisecond
	var seen recorder
	require.NoError(t, Local(t.Context(), c, &seen))
	require.GreaterOrEqual(t, seen.results[0].Elapsed, c.Duration, "no time went on comparing")
}

func TestImpossibleResultsAreRefused(t *testing.T) {
	const length, us = size.KiB, time.Microsecond
	s := &session{
		plan:    Plan{Settings: Settings{Test: PingPong, Duration: time.Millisecond}, Devices: []string{"a"}, PeerDevices: []string{"b"}},
		perPair: true, pairs: make([]*pair, 1), flows: make([]*flow, 1),
	}
	measured := func(messages uint64, elapsed time.Duration) Measurement {
		return newMeasurement(length, messages, elapsed, latencies{9 * us: messages})
	}
	check := func(change func(*Result), posted float64) error {
		r := Result{Size: length, Measurement: measured(100, time.Millisecond)}
		r.Pairs = []PairResult{{From: "b", To: "a", Measurement: measured(100, time.Millisecond)}}
		change(&r)
		return s.checkResult(r, &sizeRun{length: length, start: time.Now()}, posted)
	}
	require.NoError(t, check(func(*Result) {}, 100))
	require.Error(t, check(func(*Result) {}, 99), "more messages than were posted")
	for name, change := range map[string]func(*Result){
		"another size":            func(r *Result) { r.Size++ },
		"no messages":             func(r *Result) { r.Messages = 0 },
		"a negative time":         func(r *Result) { r.Elapsed = -1 },
		"shorter than the run":    func(r *Result) { r.Measurement = measured(100, 500*us) },
		"longer than the run":     func(r *Result) { r.Measurement = measured(100, time.Hour) },
		"a rate of its own":       func(r *Result) { r.BytesPerSecond *= 2 },
		"no round trips":          func(r *Result) { r.RoundTrip = nil },
		"a negative round trip":   func(r *Result) { r.RoundTrip.Min = -1 },
		"percentiles in disorder": func(r *Result) { r.RoundTrip.P50 = 10 * us },
		"a histogram of more":     func(r *Result) { r.RoundTrip.Histogram[0].Count++ },
		"no pairs":                func(r *Result) { r.Pairs = nil },
		"a pair twice":            func(r *Result) { r.Pairs = append(r.Pairs, r.Pairs[0]) },
		"another pair":            func(r *Result) { r.Pairs[0].Pair = 1 },
		"another name":            func(r *Result) { r.Pairs[0].From = "\x1b[2J" },
		"another direction":       func(r *Result) { r.Pairs[0].Reverse = true },
		"pairs that add to less":  func(r *Result) { r.Pairs[0].Measurement = measured(99, time.Millisecond) },
		"faster than any card": func(r *Result) {
			r.Measurement = measured(math.MaxUint64, time.Millisecond)
			r.Pairs[0].Measurement = r.Measurement
		},
	} {
		require.ErrorIs(t, check(change, math.MaxFloat64), errImpossible, name)
	}
}
