package check

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/sysfs"
)

// Host says which of this host's cards are measured.
type Host struct {
	// Devices is as for inventory.Survey.
	Devices []string
	// Cards is how many there should be, or 0 if that is unknown.
	Cards    int
	Emulated bool
}

// cardMeter is a worker on real cards.
type cardMeter struct {
	Host
	cards  []inventory.Device
	worker *perf.Worker
	// counters has each card's last reading.
	counters map[string]map[string]uint64
}

// NewMeter opens no card yet.
func NewMeter(h Host) Meter {
	return &cardMeter{Host: h, counters: map[string]map[string]uint64{}}
}

// open offers the cards that do not work too.
func (m *cardMeter) open() offer {
	cards, err := inventory.Survey(m.Devices)
	if len(cards) > maxCards {
		err = fmt.Errorf("%d devices are more than the limit of %d; name fewer with --device", len(cards), maxCards)
		cards = nil
	}
	o := offer{Expected: m.Cards, Error: errorText(err)}
	if !inventory.SelectsAll(m.Devices) {
		o.Expected = cmp.Or(m.Cards, len(cards))
	}
	for _, c := range cards {
		m.cards = append(m.cards, c.Device)
		o.Cards = append(o.Cards, m.describe(c))
		if o.Type == "" && c.Problem == "" {
			o.Type = typeOf(c)
		}
	}
	m.worker = perf.NewWorker(perf.Config{Devices: m.cards})
	return o
}

func typeOf(c inventory.Card) string {
	return strings.TrimSpace(sysfs.Root().Product() + " part " + c.PartID)
}

func (m *cardMeter) describe(c inventory.Card) cardInfo {
	info := cardInfo{
		Name: c.Name, Place: sysfs.Root().Identity(cmp.Or(c.PCIAddress, c.Name)),
		Kind: typeOf(c), LinkGbps: c.LinkGbps, Emulated: m.Emulated,
		Caps: uint32(c.Caps), SendBytes: c.Limits.SendBytes,
		Error:    errorText(c.Err),
		NoDriver: c.Problem == inventory.NoDriver,
		// A card that the user has named is not another container's.
		NoDeviceFile: c.Problem == inventory.NoDeviceFile && inventory.SelectsAll(m.Devices),
	}
	if address, err := sysfs.ParseAddress(c.PCIAddress); err == nil {
		if limit := sysfs.Root().LinkLimit(address); limit != "" {
			info.Kind += " on PCIe " + limit
		}
	}
	return info
}

func (m *cardMeter) do(ctx context.Context, r request) (a answer, err error) {
	if r.Order != nil {
		a.Reply, err = m.worker.Do(ctx, *r.Order)
		return a, err
	}
	err = m.worker.Close()
	for _, card := range m.cards {
		now, _ := efa.Device{Name: card.Name}.HardwareCounters() // without them the report has none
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
	return oneLine(err.Error())
}
