// Package stats reads the hardware counters of a host's EFA devices, and exports them to
// Prometheus. It reads only sysfs, so it needs neither rdma-core nor access to a device.
package stats

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/sysfs"
)

// Source is a set of cards. It knows them by PCI address, since a name can change, and is lost
// with the driver.
type Source struct {
	// all also takes the cards that appear later.
	all bool

	mu sync.Mutex
	// seen has each card as it was when it last had a device. They are reported even if they go away.
	seen map[sysfs.Address]sysfs.Card
}

// Select takes names in either letter case, or inventory.All.
func Select(asked []string) (*Source, error) {
	cards, err := sysfs.Root().EFACards()
	if err != nil {
		return nil, err
	}
	if len(cards) == 0 {
		return nil, errors.New("the kernel lists no EFA device; run efa doctor to learn why")
	}
	s := &Source{all: inventory.SelectsAll(asked), seen: map[sysfs.Address]sysfs.Card{}}
	if cards, err = inventory.SelectCards(cards, asked); err != nil {
		return nil, err
	}
	for _, c := range cards {
		s.seen[c.Address] = c
	}
	return s, nil
}

// Sample is one card's counters at one time. Its JSON form is promised.
type Sample struct {
	// Name is the last that the card had, or else its PCI address.
	Name       string            `json:"name"`
	PCIAddress string            `json:"pci_address"`
	Counters   map[string]uint64 `json:"counters"`
	// Rates is set by SetRates.
	Rates map[string]float64 `json:"per_second,omitzero"`
	// Error says why Counters is empty.
	Error string `json:"error,omitempty"`

	function sysfs.Function
	time     time.Time
}

// Read samples each card once, in order of name.
func (s *Source) Read() []Sample {
	samples := s.list()
	for i := range samples {
		if samples[i].Error == "" {
			samples[i].readCounters()
		}
	}
	return samples
}

func newSample(c sysfs.Card, problem string) Sample {
	return Sample{Name: c.Label(), PCIAddress: c.Address.String(), Counters: map[string]uint64{}, Error: problem, function: c.Function}
}

// list has a sample without counters for each card.
func (s *Source) list() (samples []Sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cards, _ := sysfs.Root().EFACards() // the cards that we know then read as gone
	problems := map[sysfs.Address]string{}
	for address := range s.seen {
		problems[address] = fmt.Sprintf("the card at %v has gone; see the kernel's log", address)
	}
	for _, c := range cards {
		_, known := s.seen[c.Address]
		switch {
		case !known && !s.all:
		case c.Name != "":
			s.seen[c.Address] = c
			delete(problems, c.Address)
			samples = append(samples, newSample(c, ""))
		case !known:
			s.seen[c.Address] = c
			fallthrough
		default:
			problems[c.Address] = c.WhyNoDevice()
		}
	}
	for _, address := range slices.Sorted(maps.Keys(problems)) {
		c := s.seen[address]
		if slices.ContainsFunc(samples, func(other Sample) bool { return other.Name == c.Name }) {
			c.Name = "" // another card has it now
		}
		samples = append(samples, newSample(c, problems[address]))
	}
	slices.SortFunc(samples, func(a, b Sample) int { return sysfs.CompareNames(a.Name, b.Name) })
	return samples
}

func (s *Sample) readCounters() {
	counters, err := efa.Device{Name: s.Name}.HardwareCounters()
	s.time = time.Now()
	switch {
	case errors.Is(err, efa.ErrNoDevice):
		s.Error = "the device has gone; see the kernel's log"
	case err != nil:
		s.Error = err.Error()
	default:
		s.Counters = counters
	}
}

// SetRates gives each sample the rates since the earlier one of its device. A counter that
// is new, or that a reload of the driver has reset, gets none.
func SetRates(samples, earlier []Sample) {
	for i := range samples {
		now := &samples[i]
		now.Rates = map[string]float64{}
		at := slices.IndexFunc(earlier, func(s Sample) bool { return s.Name == now.Name })
		if at < 0 {
			continue
		}
		for name, before := range earlier[at].Counters {
			if count, ok := now.Counters[name]; ok && count >= before {
				now.Rates[name] = float64(count-before) / now.time.Sub(earlier[at].time).Seconds()
			}
		}
	}
}

// Total sums the counters and the rates of samples.
func Total(samples []Sample) Sample {
	total := Sample{Name: "TOTAL", Counters: map[string]uint64{}, Rates: map[string]float64{}}
	for _, s := range samples {
		for name, count := range s.Counters {
			total.Counters[name] += count
		}
		for name, rate := range s.Rates {
			total.Rates[name] += rate
		}
	}
	return total
}
