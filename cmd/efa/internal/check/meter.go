package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/errtext"
)

// cardMeter is a worker on real cards.
type cardMeter struct {
	asked  []string
	cards  []inventory.Device
	listed map[string]efa.Device
	worker *perf.Worker
	// counters has each card's last reading.
	counters map[string]map[string]uint64
}

// NewMeter measures the devices with these names, or with inventory.All every one.
func NewMeter(devices []string) Meter {
	return &cardMeter{asked: devices, listed: map[string]efa.Device{}, counters: map[string]map[string]uint64{}}
}

func (m *cardMeter) open() offer {
	cards, err := m.findCards()
	m.worker = perf.NewWorker(perf.Config{Devices: m.cards})
	return offer{Cards: cards, Error: errorText(err)}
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

func (m *cardMeter) do(ctx context.Context, r request) (a answer, err error) {
	if r.Order != nil {
		a.Reply, err = m.worker.Do(ctx, *r.Order)
		return a, err
	}
	err = m.worker.Close()
	for _, card := range m.cards {
		now, _ := m.listed[card.Name].HardwareCounters() // without them the report has none
		a.Counters = append(a.Counters, countersBetween(m.counters[card.Name], now))
		m.counters[card.Name] = now
	}
	return a, err
}

func (m *cardMeter) close() { _ = m.worker.Close() } // the verdict has been given

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return oneLine(errtext.Message(err))
}
