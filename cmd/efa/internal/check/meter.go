package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/errtext"
)

// phase is one session of package perf between the two cards of a pair.
type phase int

// The phases, in their order. The first end of the pair is the client of all but the last.
const (
	roundTrips phase = iota
	forwards
	backwards
	phases
)

const (
	pingSize size.Bytes = 64
	// pingShare is the part of Traffic.Duration that round trips get.
	pingShare = 10
)

// cardMeter gives each pair of cards its own sessions, so that one's failure cannot reach
// another.
type cardMeter struct {
	asked    []string
	cards    []inventory.Device
	listed   map[string]efa.Device
	sessions *sessionListener
}

// NewMeter measures the devices with these names, or with inventory.All every one.
func NewMeter(devices []string) Meter {
	return &cardMeter{asked: devices, listed: map[string]efa.Device{}, sessions: newSessionListener()}
}

func (m *cardMeter) open() offer {
	cards, err := m.findCards()
	return offer{Cards: cards, Error: errorText(err), Key: m.sessions.key}
}

func (m *cardMeter) listen(ip netip.Addr, timeout time.Duration) (uint16, error) {
	return m.sessions.listen(ip, timeout)
}

// findCards keeps the place of a card that cannot be opened, so that the others still meet
// their counterparts.
func (m *cardMeter) findCards() ([]cardInfo, error) {
	names, err := inventory.Resolve(m.asked)
	if err != nil {
		return nil, err
	}
	if len(names) > maxCards {
		return nil, fmt.Errorf("%d devices are more than the limit of %d; name fewer with --device", len(names), maxCards)
	}
	listed, err := efa.Devices()
	if err != nil {
		return nil, err
	}
	for _, d := range listed {
		m.listed[d.Name] = d
	}
	infos := make([]cardInfo, len(names))
	for i, name := range names {
		d, err := inventory.Describe(name)
		if err != nil && len(listed) == 0 {
			return nil, err
		}
		if name = cmp.Or(d.Name, name); slices.ContainsFunc(infos, func(c cardInfo) bool { return c.Name == name }) {
			return nil, fmt.Errorf("--device has %s twice; name each card once", name)
		}
		m.cards = append(m.cards, d)
		infos[i] = cardInfo{Name: name, Error: errorText(err), Caps: uint32(d.Caps), SendBytes: d.Limits.SendBytes}
	}
	return infos, nil
}

func (m *cardMeter) close() { m.sessions.close() }

func (m *cardMeter) measure(ctx context.Context, a assignment) []outcome {
	outcomes := make([]outcome, len(a.Tasks))
	var group sync.WaitGroup
	for i, t := range a.Tasks {
		group.Go(func() {
			card, o := m.listed[m.cards[t.Card].Name], &outcomes[i]
			before, _ := card.HardwareCounters() // without them the report has none
			for p := roundTrips; p < phases && o.Error == ""; p++ {
				err := m.runPhase(ctx, a, t, p, o)
				o.Error, o.FromPartner, o.Unfinished = errorText(err), perf.FromPeer(err), errors.Is(err, errUnfinished)
			}
			after, _ := card.HardwareCounters()
			o.Counters = countersBetween(before, after)
		})
	}
	group.Wait()
	return outcomes
}

// runPhase adds its figure to o.
func (m *cardMeter) runPhase(ctx context.Context, a assignment, t task, p phase, o *outcome) error {
	conn, err := m.sessions.connect(ctx, t, a.Round, p, a.Traffic.Timeout)
	if err != nil {
		return err
	}
	isClient, run := t.First == (p != backwards), perf.RunServer
	if isClient {
		run = perf.RunClient
	}
	var seen lastResult
	config := perf.Config{Settings: a.Traffic.settings(p), Devices: m.cards[t.Card : t.Card+1], Timeout: a.Traffic.Timeout}
	switch err := run(ctx, conn, config, &seen); {
	case err != nil:
		return err
	case p == roundTrips:
		o.RoundTrip = RoundTrip{seen.RoundTrip.P50, seen.RoundTrip.P99}
	case isClient != (a.Traffic.Op == perf.Read):
		o.Sent = Rate(seen.BytesPerSecond)
	}
	return nil
}

func (t Traffic) settings(p phase) perf.Settings {
	if p == roundTrips {
		return perf.Settings{Test: perf.PingPong, Op: perf.Send, Sizes: []size.Bytes{pingSize}, Duration: t.Duration / pingShare, Verify: true}
	}
	return perf.Settings{Test: perf.Bandwidth, Op: t.Op, Sizes: []size.Bytes{t.Size}, Depth: t.Depth, Duration: t.Duration, Verify: true, Sustain: true}
}

type lastResult struct {
	perf.Quiet
	perf.Result
}

func (l *lastResult) Measured(r perf.Result) { l.Result = r }

// errorText leaves out the names of the pair's cards, as the report says which is at fault.
func errorText(err error) string {
	if err == nil {
		return ""
	}
	if failed, ok := errors.AsType[*perf.PairsError](err); ok {
		err = failed.Failures[0].Err
	}
	return printable(strings.ReplaceAll(errtext.Message(err), "\n", "; "), maxText)
}
