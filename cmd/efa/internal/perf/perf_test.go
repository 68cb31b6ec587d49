package perf

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// The emulator fails the run if any of these tests leaves an object open.
func TestMain(m *testing.M) { efasim.Main(m, efasim.Config{}) }

func newConfig(t *testing.T, test Test, op Op) Config {
	return Config{
		Settings: Settings{Test: test, Op: op, Sizes: []size.Bytes{1, 8 * size.KiB, 100}, Depth: 33, Duration: 2 * time.Millisecond},
		Devices:  efatest.Must(inventory.Select([]string{inventory.All}))(t), Timeout: efatest.Patience,
	}
}

type recorder struct {
	results []Result
	planned func()
}

func (r *recorder) Planned(Plan) {
	if r.planned != nil {
		r.planned()
	}
}

func (r *recorder) Measured(m Result) { r.results = append(r.results, m) }

func TestEveryOperation(t *testing.T) {
	for _, test := range []Test{PingPong, Bandwidth} {
		for _, op := range Ops {
			for mode := range 8 {
				c := newConfig(t, test, op)
				c.Verify = mode&1 != 0
				c.Direct = mode&2 != 0
				c.Bidirectional = mode&4 != 0
				t.Run(fmt.Sprintf("%s/%s/verify=%v/direct=%v/both=%v", test, op, c.Verify, c.Direct, c.Bidirectional), func(t *testing.T) { runAndCheck(t, c) })
			}
		}
	}
}

func runAndCheck(t *testing.T, c Config) {
	var seen recorder
	err := Local(t.Context(), c, &seen)
	if !c.Op.In(c.caps()) || c.Direct && (efatest.Release(t) < 60 || c.Devices[0].PartID == "0xefa0") {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		return
	}
	require.NoError(t, err)
	require.Len(t, seen.results, len(c.Sizes))
	for _, r := range seen.results {
		flows := len(c.Devices)
		if c.Bidirectional {
			flows *= 2
		}
		require.Len(t, r.Pairs, flows)
		if c.Test == Bandwidth {
			require.GreaterOrEqual(t, r.Messages, uint64(c.Depth*flows))
			continue
		}
		var timed uint64
		for _, b := range r.RoundTrip.Histogram {
			timed += b.Count
		}
		require.Equal(t, r.Messages, timed)
	}
}

func TestTheDeepestQueue(t *testing.T) {
	c := newConfig(t, Bandwidth, Send)
	c.Devices, c.Sizes, c.Depth = c.Devices[:1], []size.Bytes{8}, min(MaxDepth, c.Devices[0].Limits.SendDepth)
	for _, c.Verify = range []bool{false, true} {
		runAndCheck(t, c)
	}
}

func TestPingPongTimesBothWays(t *testing.T) {
	const delay = 5 * time.Millisecond
	fabric, c := efatest.Fabric(t), newConfig(t, PingPong, Send)
	require.NoError(t, fabric.Delay("efa_0", delay))
	defer func() { require.NoError(t, fabric.Delay("efa_0", 0)) }()
	c.Sizes = c.Sizes[:1]
	var seen recorder
	require.NoError(t, Local(t.Context(), c, &seen))
	require.GreaterOrEqual(t, seen.results[0].RoundTrip.Min, 2*delay)
}

// connectedFlows returns both ends of a flow that has moved one checked step.
func connectedFlows(t *testing.T, c Config) (ends [2]*flow) {
	s := c.withDefaults(c.caps())
	for r := range ends {
		e := efatest.Must(c.openEndpoint(0, s, role(r)))(t)
		t.Cleanup(func() { require.NoError(t, e.close()) })
		ends[r] = newFlow(s, newFlowID(0, false, role(r)))
		ends[r].endpoint = e
	}
	for r, l := range ends {
		require.NoError(t, l.connect(efatest.Must(ends[1-r].address())(t)))
		require.NoError(t, l.begin(step{Size: 100, Seed: 7}))
	}
	ctx := efatest.Context(t)
	require.NoError(t, ends[requester].stream(ctx, s.Depth, time.Time{}))
	require.NoError(t, ends[responder].serve(ctx, uint64(s.Depth)))
	for s.echoes() && ends[requester].arrived == 0 {
		require.NoError(t, ends[requester].complete(ctx))
	}
	return ends
}

func TestVerifyCatchesOneBitInTheLastByte(t *testing.T) {
	for _, test := range []Test{PingPong, Bandwidth} {
		for _, op := range Ops {
			c := newConfig(t, test, op)
			c.Verify = true
			if !op.In(c.caps()) {
				continue
			}
			ends := connectedFlows(t, c)
			sink := ends[responder]
			if op == Read || sink.echoes() {
				sink = ends[requester]
			}
			verify := sink.verify
			if sink.echoes() {
				verify = sink.verifyEcho
			}
			last := &sink.mr.Bytes()[sink.offset(sink.slots()-1)+99]
			*last ^= 1
			require.ErrorContains(t, verify(), "the data is corrupt", op)
			*last ^= 1
			require.NoError(t, verify())
		}
	}
}

// Each end derives the bytes from the seed, so one that is told another must find them wrong.
func TestARunFailsOnOtherBytes(t *testing.T) {
	t.Parallel()
	for _, sustain := range []bool{false, true} {
		for _, op := range []Op{Send, Read} {
			c := newConfig(t, Bandwidth, op)
			c.Verify = true
			c.Sustain = sustain
			c.Timeout = time.Second // a sender waits that long for a receiver that has given up
			c.Sizes = []size.Bytes{100}
			workers := []*Worker{efatest.Own(NewWorker(c), nil)(t), efatest.Own(NewWorker(c), nil)(t)}
			d := Driver{Settings: c.Settings, Timeout: c.Timeout, Pairs: []Pair{{Ends: [2]End{{0, 0}, {1, 1}}}}}
			d.Ask = func(ctx context.Context, rank int, o Order) (Reply, bool) {
				o.Step.Seed += uint64(rank)
				reply, err := workers[rank].Do(ctx, o)
				return reply, err == nil
			}
			d.Open(t.Context())
			require.Empty(t, d.Measure(t.Context(), 100).Flows)
			require.Contains(t, d.Pairs[0].Err.Text, "the data is corrupt")
		}
	}
}

func TestEachEchoIsCompared(t *testing.T) {
	c := newConfig(t, PingPong, Send)
	c.Verify = true
	ends := connectedFlows(t, c)
	served := make(chan error)
	go func() { served <- ends[responder].serve(efatest.Context(t), 2) }()
	ends[requester].mr.Bytes()[0] ^= 1
	require.ErrorContains(t, ends[requester].ping(efatest.Context(t), time.Time{}), "the data is corrupt")
	require.NoError(t, <-served)
}

func TestVerifyCatchesASendThatArrivesTwice(t *testing.T) {
	c := newConfig(t, Bandwidth, Send)
	c.Verify = true
	sink := connectedFlows(t, c)[responder]
	copy(sink.mr.Bytes()[sink.offset(1):], sink.mr.Bytes()[:100])
	require.ErrorContains(t, sink.verify(), "arrived twice")
}

func TestArrivalsAreChecked(t *testing.T) {
	l := &flow{op: traits[SendImm], step: step{Size: 8}}
	require.NoError(t, l.checkArrival(&efa.WC{ByteLen: 8, Imm: immediate}))
	require.ErrorContains(t, l.checkArrival(&efa.WC{ByteLen: 7, Imm: immediate}), "8 B arrived with 7 B")
	require.ErrorContains(t, l.checkArrival(&efa.WC{ByteLen: 8}), "immediate")
}

func TestABufferAllowsOnlyTheOperationOfTheRun(t *testing.T) {
	for op, want := range map[Op]efa.AccessFlags{Send: 0, Read: efa.AccessRemoteRead, Write: efa.AccessRemoteWrite} {
		if c := newConfig(t, Bandwidth, op); op.In(c.caps()) {
			ends := connectedFlows(t, c)
			require.Equal(t, efa.AccessLocalWrite, ends[requester].mr.Access())
			require.Equal(t, efa.AccessLocalWrite|want, ends[responder].mr.Access())
		}
	}
}

func TestARunThatIsCutShortClosesEverything(t *testing.T) {
	c := newConfig(t, Bandwidth, Send)
	c.Duration = time.Hour
	ctx, cancel := context.WithCancelCause(t.Context())
	enough := errors.New("enough")
	err := Local(ctx, c, &recorder{planned: func() { time.AfterFunc(10*time.Millisecond, func() { cancel(enough) }) }})
	require.ErrorIs(t, err, enough)
	require.Empty(t, efatest.Must(efatest.Fabric(t).Objects())(t))
}

func TestADeviceThatStallsEndsTheRun(t *testing.T) {
	efatest.Pause(t)
	c := newConfig(t, Bandwidth, Send)
	c.Duration = time.Hour
	c.Timeout = 100 * time.Millisecond
	require.ErrorContains(t, Local(efatest.Context(t), c, Quiet{}), "raise --timeout")
}

func TestWhatAPeerSaysIsChecked(t *testing.T) {
	c := newConfig(t, PingPong, Send)
	theirs := c.hello()
	theirs.Devices[0] = "efa\x1b[2J"
	_, err := c.agree(theirs)
	require.ErrorContains(t, err, `"efa\x1b[2J"`)

	theirs = c.hello()
	theirs.Hostname = "node\x1b[2J"
	plan := efatest.Must(c.agree(theirs))(t)
	require.Empty(t, plan.PeerHostname)

	e := efatest.Must(c.openEndpoint(0, plan.Settings, requester))(t)
	require.ErrorContains(t, e.connect(nil), "no address")
	require.ErrorContains(t, e.connect(&Address{Buffer: efa.Remote{Len: 1}}), "too small")
	require.NoError(t, e.close())
}

func TestAPeerCannotAskForAnyAmountOfMemory(t *testing.T) {
	c := newConfig(t, Bandwidth, Read)
	theirs := c.hello()
	theirs.Given = []string{"size", "bidirectional"}
	theirs.Settings.Sizes = []size.Bytes{size.GiB}
	theirs.Settings.Bidirectional = true
	c.Devices = slices.Repeat(c.Devices[:1], 3)
	theirs.Devices = inventory.Names(c.Devices)
	_, err := c.agree(theirs)
	require.ErrorContains(t, err, "asks for buffers of 6 GiB, and the limit is 4 GiB")
}

func TestPercentiles(t *testing.T) {
	l := latencies{}
	for i := range 1000 {
		l.add(time.Duration(i+1)*time.Microsecond+1, 1)
	}
	const us = time.Microsecond
	got := l.summary()
	require.Equal(t, []time.Duration{us, 500 * us, 900 * us, 990 * us, 999 * us, 1000 * us},
		[]time.Duration{got.Min, got.P50, got.P90, got.P99, got.P999, got.Max})
	require.Equal(t, []Bucket{{2 * us, 1}, {4 * us, 2}, {8 * us, 4}}, got.Histogram[:3])
	require.Equal(t, []Bucket{{1024 * us, 489}}, got.Histogram[9:])
}
