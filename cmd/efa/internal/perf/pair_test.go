package perf

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/crew"
	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func openEnds(t *testing.T) (listener, connector helpers.Group) {
	cfg := helpers.GroupConfig{Size: 2, Rendezvous: "127.0.0.1:0", Timeout: efatest.Patience}
	listener = efatest.Own(crew.Open(t.Context(), "test", cfg))(t)
	cfg.Rank = 1
	cfg.Rendezvous = listener.Addr().String()
	return listener, efatest.Own(crew.Open(t.Context(), "test", cfg))(t)
}

func TestABlankKeyIsNamedByItsVariable(t *testing.T) {
	t.Setenv("EFA_JOB_KEY", "\n")
	_, err := crew.Open(t.Context(), "test", helpers.GroupConfig{Size: 2, Rendezvous: "127.0.0.1:0"})
	require.ErrorContains(t, err, "from EFA_JOB_KEY, is blank")
}

// runEnds runs a client on efa_0 and efa_1 against a server on efa_2 and efa_3.
func runEnds(t *testing.T, c Config, seen *recorder) (clientErr, serverErr error) {
	client, server := c, c
	client.Devices = efatest.Must(inventory.Select([]string{"efa_0", "efa_1"}))(t)
	server.Devices = efatest.Must(inventory.Select([]string{"efa_2", "efa_3"}))(t)
	listener, connector := openEnds(t)
	served := make(chan error)
	go func() { served <- Serve(t.Context(), t.Context(), listener, server, Quiet{}) }()
	return Connect(t.Context(), connector, client, seen), <-served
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
	t.Parallel()
	if !efatest.OwnFabric(t, fourDevices()) {
		return
	}
	c := newConfig(t, PingPong, Send)
	c.Timeout = time.Second // the client waits that long for its echo
	seen := &recorder{planned: func() { require.NoError(t, efatest.Fabric(t).FailNext("efa_3", efasim.AnyQP, efasim.Unresponsive)) }}
	clientErr, serverErr := runEnds(t, c, seen)
	require.ErrorContains(t, requireOnlyPair1Failed(t, c, seen, clientErr), "the peer says")
	require.NotContains(t, requireOnlyPair1Failed(t, c, seen, serverErr).Error(), "the peer says")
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
	t.Parallel()
	if !efatest.OwnFabric(t, fourDevices()) {
		return
	}
	require.NoError(t, efatest.Fabric(t).SilenceLink("efa_3", time.Hour))
	c, seen := newConfig(t, Bandwidth, Send), &recorder{}
	c.Verify = true
	c.Bidirectional = true
	c.Timeout = time.Second
	clientErr, _ := runEnds(t, c, seen)
	require.ErrorContains(t, requireOnlyPair1Failed(t, c, seen, clientErr), "nothing completed for 1s")
	require.Less(t, seen.results[0].Elapsed, c.Timeout)
}

func TestASlowFlowIsNotTakenForAStalledOne(t *testing.T) {
	ends := connectedFlows(t, newConfig(t, Bandwidth, Send))
	require.NotZero(t, ends[requester].polls.Load(), "completions must count as progress")

	synctest.Test(t, func(t *testing.T) {
		w, f := NewWorker(Config{Timeout: 10 * time.Second}), &flow{}
		var stalled time.Time
		err := w.watch(t.Context(), f, func(ctx context.Context) error {
			for range 100 {
				time.Sleep(9 * time.Second)
				f.polls.Add(1)
			}
			require.NoError(t, ctx.Err())
			stalled = time.Now()
			<-ctx.Done()
			return ctx.Err()
		})
		require.ErrorIs(t, err, ErrStalled)
		require.WithinRange(t, time.Now(), stalled.Add(10*time.Second), stalled.Add(11*time.Second))
	})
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
		require.NotContains(t, clientErr.Error(), "the peer says")
	}
}

func TestASustainedRunIsOneCheckedStep(t *testing.T) {
	for _, op := range []Op{Read, Send} {
		c := newConfig(t, Bandwidth, op)
		c.Verify = true
		c.Sustain = true
		c.Duration = 20 * time.Millisecond
		var seen recorder
		require.NoError(t, Local(t.Context(), c, &seen))
		require.GreaterOrEqual(t, seen.results[0].Elapsed, c.Duration, "no time went on comparing")
	}
}

func TestImpossibleResultsAreRefused(t *testing.T) {
	const us = time.Microsecond
	plan := Plan{Settings: Settings{Test: PingPong}, Devices: []string{"a"}, PeerDevices: []string{"b"}}
	allows := func(change func(*Summary, *Tally)) bool {
		trips := latencies{9 * us: 100}
		s := Summary{Flows: []FlowID{0}, Tallies: []Tally{{100, time.Millisecond, trips.summary()}}, Elapsed: time.Millisecond, Latencies: trips}
		s.Tallies[0].RoundTrip.Histogram = nil
		change(&s, &s.Tallies[0])
		return plan.allows(s, newBounds(PingPong, size.KiB, time.Now()))
	}
	require.True(t, allows(func(*Summary, *Tally) {}))
	for name, change := range map[string]func(*Summary, *Tally){
		"no messages":             func(_ *Summary, t *Tally) { t.Messages = 0 },
		"a negative time":         func(_ *Summary, t *Tally) { t.Elapsed = -1 },
		"shorter than a pair":     func(s *Summary, _ *Tally) { s.Elapsed /= 2 },
		"longer than the run":     func(s *Summary, _ *Tally) { s.Elapsed = time.Hour },
		"no round trips":          func(_ *Summary, t *Tally) { t.RoundTrip = nil },
		"a negative round trip":   func(_ *Summary, t *Tally) { t.RoundTrip.Min = -1 },
		"percentiles in disorder": func(_ *Summary, t *Tally) { t.RoundTrip.P50 = 10 * us },
		"more times than trips":   func(s *Summary, _ *Tally) { s.Latencies[us]++ },
		"no pairs":                func(s *Summary, _ *Tally) { s.Flows = nil },
		"another pair":            func(s *Summary, _ *Tally) { s.Flows[0] = newFlowID(1, false, requester) },
		"another direction":       func(s *Summary, _ *Tally) { s.Flows[0] = newFlowID(0, true, requester) },
		"a pair twice": func(s *Summary, t *Tally) {
			s.Flows = append(s.Flows, 0)
			s.Tallies = append(s.Tallies, *t)
			s.Latencies[9*us] *= 2
		},
		"faster than any card": func(s *Summary, t *Tally) {
			t.Messages = math.MaxUint64
			s.Latencies[9*us] = math.MaxUint64
		},
	} {
		require.False(t, allows(change), name)
	}
}

// FuzzListener plays a listener that sends any messages after its hello.
func FuzzListener(f *testing.F) {
	const open = `{"order":{"kind":"open","flows":[{"id":0}]}}`
	f.Add(`[` + open + `,{"order":{"kind":"run","flows":[{"id":0}]}}]`)
	f.Add(`[` + open + `,{"order":{"kind":"begin","step":{"size":1},"flows":[{"id":0}]}},{"order":{"kind":"run","flows":[{"id":0}]}}]`)
	f.Add(`[` + open + `,{"order":{"kind":"begin","step":{"size":1}}},{"order":{"kind":"run","flows":[{"id":0}]}},` +
		`{"order":{"kind":"finish","flows":[{"id":0,"abandon":true}]}},{"order":{"kind":"collect","flows":[{"id":0}]}},` +
		`{"summary":{"flows":[0],"tallies":[{"messages":1,"elapsed_ns":99}],"elapsed_ns":99}}]`)
	f.Add(`[{"order":{"kind":"open","flows":[{"id":0,"device":9},{"id":-4}]}},{"hello":{}}]`)
	f.Fuzz(func(t *testing.T, text string) {
		var messages []peerOrder
		if json.Unmarshal([]byte(text), &messages) != nil {
			return
		}
		c, seen := newConfig(t, Bandwidth, Send), &recorder{}
		c.Timeout = 10 * time.Millisecond
		peer := &connector{config: c, observer: seen, worker: NewWorker(c)}
		for _, message := range slices.Insert(messages, 0, peerOrder{Hello: new(c.hello())}) {
			if _, err := peer.do(t.Context(), message); err != nil {
				break
			}
		}
		require.NoError(t, peer.worker.Close())
		efatest.Must(json.Marshal(seen.results))(t)
	})
}

// FuzzHello plays a peer that says anything first.
func FuzzHello(f *testing.F) {
	f.Add(`{"settings":{"test":"bw","op":"send","sizes":[5],"depth":2},"given":["op","size","depth"],"devices":["a","b"]}`)
	f.Add(`{"settings":{"test":"bw"},"all_sizes":true,"given":["size","duration"],"devices":["a","b"]}`)
	f.Fuzz(func(t *testing.T, text string) {
		var theirs hello
		if json.Unmarshal([]byte(text), &theirs) != nil {
			return
		}
		c := newConfig(t, Bandwidth, "")
		if plan, err := c.agree(theirs); err == nil {
			require.True(t, plan.complete())
			require.LessOrEqual(t, size.Bytes(plan.slots())*plan.largest(), MaxBuffer)
		}
	})
}
