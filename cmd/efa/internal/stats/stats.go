// Package stats reads the hardware counters of a host's EFA devices, and exports them to
// Prometheus. It reads only sysfs, so it needs neither rdma-core nor access to a device.
package stats

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/errtext"
	"github.com/efa-go/verbs/internal/sysfs"
)

// Source is a set of devices.
type Source struct {
	// names are reported even if they go away.
	names []string
	// all also takes the devices that appear later.
	all bool
}

func listEFA() (names []string, err error) {
	devices, err := sysfs.Root().RDMADevices()
	for _, d := range devices {
		if d.IsEFA() {
			names = append(names, d.Name)
		}
	}
	return names, err
}

// Select takes names in either letter case, or inventory.All.
func Select(asked []string) (*Source, error) {
	listed, err := listEFA()
	switch {
	case err != nil:
		return nil, err
	case len(listed) == 0:
		return nil, errors.New("the kernel lists no EFA device; run efa doctor to learn why")
	case inventory.SelectsAll(asked):
		return &Source{names: listed, all: true}, nil
	}
	s := &Source{}
	for _, name := range asked {
		at := slices.IndexFunc(listed, func(l string) bool { return strings.EqualFold(l, name) })
		if at < 0 {
			return nil, fmt.Errorf("no EFA device is named %.64q; use one of %s", name, strings.Join(listed, ", "))
		}
		s.names = append(s.names, listed[at])
	}
	return s, nil
}

// Sample is one device's counters at one time. Its JSON form is promised.
type Sample struct {
	Name     string            `json:"name"`
	Counters map[string]uint64 `json:"counters"`
	// Rates is set by SetRates.
	Rates map[string]float64 `json:"per_second,omitzero"`
	// Error says why Counters is empty.
	Error string `json:"error,omitempty"`

	time time.Time
}

// Read samples each device once, in order of name.
func (s *Source) Read() []Sample {
	names := slices.Clone(s.names)
	if s.all {
		listed, _ := listEFA() // each device that we know then reports the failure
		names = append(names, listed...)
	}
	slices.SortFunc(names, sysfs.CompareNames)
	var samples []Sample
	for _, name := range slices.Compact(names) {
		counters, err := efa.Device{Name: name}.HardwareCounters()
		sample := Sample{Name: name, Counters: counters, time: time.Now()}
		if errors.Is(err, efa.ErrNoDevice) {
			sample.Counters, sample.Error = map[string]uint64{}, "the device has gone; see the kernel's log"
		} else if err != nil {
			sample.Counters, sample.Error = map[string]uint64{}, errtext.Message(err)
		}
		samples = append(samples, sample)
	}
	return samples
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
