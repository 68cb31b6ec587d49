// Package perf measures latency and bandwidth between pairs of devices. Each rank has a Worker,
// which opens devices, connects them, runs and reports, and one Driver tells all workers when.
//
// Pairs run side by side, and fail alone. A pair has a flow of requests from its first end to its
// second and, in a bidirectional run, a reverse flow.
package perf

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efa"
)

// Test is what a run measures, by the name of its subcommand.
type Test string

// The tests.
const (
	PingPong  Test = "pingpong"
	Bandwidth Test = "bw"
)

// The limits, beside those of package size and of the device.
const (
	MaxDevices  = 32
	MaxDepth    = 4096
	MaxDuration = 24 * time.Hour
	MaxBuffer   = size.GiB // for each flow, at each end

	defaultDepth    = 64
	defaultInFlight = 256 * size.MiB
)

// Settings are what both ends of a pair share. Op, Sizes and Depth default by
// the devices when they are zero.
type Settings struct {
	Test  Test         `json:"test"`
	Op    Op           `json:"op"`
	Sizes []size.Bytes `json:"sizes"`
	Depth int          `json:"depth"`
	// Duration is for each size. Each is moved once at least.
	Duration time.Duration `json:"duration_ns"`
	Verify   bool          `json:"verify"`
	// Sustain makes a verified bandwidth test keep its queue full for the whole Duration. Each
	// send is compared as it arrives, and of writes and reads only what is in the buffer at the end.
	Sustain bool `json:"sustain,omitzero"`
	// Bidirectional has both ends post requests at once.
	Bidirectional bool `json:"bidirectional"`
}

// Config is all that one end needs.
type Config struct {
	Settings
	// AllSizes stands for Sizes that double from 2 bytes to 8 MiB, or as far as the operation goes.
	AllSizes bool
	// Given names the flags of the Settings that the user gave. The others may be the peer's.
	Given   []string
	Devices []inventory.Device
	// UseDevices, if it is set, lets the peer decide how many there are. It sets Devices and GPUs.
	UseDevices func(c *Config, count int) error
	// GPUs has, for each device, the index of the GPU that holds its buffers. It is nil
	// for host memory.
	GPUs   []int
	Direct bool
	// Timeout is how long a device may be silent.
	Timeout time.Duration
}

// Plan is Settings with no default left. Its JSON form is promised.
type Plan struct {
	Settings
	Devices      []string `json:"devices"`
	PeerDevices  []string `json:"peer_devices"`
	PeerHostname string   `json:"peer_hostname"`
	Direct       bool     `json:"direct"`
	GPU          bool     `json:"gpu"`
	GPUs         []int    `json:"gpus,omitempty"`
}

// caps returns what all of c's devices can do.
func (c *Config) caps() efa.Caps {
	caps := ^efa.Caps(0)
	for _, d := range c.Devices {
		caps &= d.Caps
	}
	return caps
}

// withDefaults is the same at both ends, given the capabilities that they share.
func (s Settings) withDefaults(caps efa.Caps) Settings {
	preferred, sizes := []Op{Send}, []size.Bytes{64}
	if s.Test == Bandwidth {
		preferred, sizes = []Op{Write, Read, Send}, []size.Bytes{size.KiB, 8 * size.KiB}
	}
	s.Op = cmp.Or(s.Op, preferred[slices.IndexFunc(preferred, func(op Op) bool { return op.In(caps) })])
	if s.Test == Bandwidth && traits[s.Op].isRDMA() {
		sizes = []size.Bytes{4 * size.KiB, 64 * size.KiB, size.MiB}
	}
	if len(s.Sizes) == 0 {
		s.Sizes = sizes
	}
	if s.Test == PingPong {
		s.Depth = 1
	}
	s.Depth = cmp.Or(s.Depth, min(max(int(defaultInFlight/s.largest()), 1), defaultDepth))
	return s
}

func (s *Settings) largest() size.Bytes { return slices.Max(s.Sizes) }

// echoes reports whether the responder sends each message back.
func (s *Settings) echoes() bool { return s.Test == PingPong && traits[s.Op].arrives() }

// inRounds reports whether each queueful is a step of its own, whose bytes are then compared.
func (s *Settings) inRounds() bool { return s.Verify && !s.Sustain && !s.echoes() }

// checksArrivals reports whether the responder compares each send while the next ones come.
func (s *Settings) checksArrivals() bool {
	return s.Verify && s.Sustain && !s.echoes() && !traits[s.Op].isRDMA()
}

// stepTime is how long a step keeps posting. Zero is one queueful.
func (s *Settings) stepTime() time.Duration {
	if s.inRounds() {
		return 0
	}
	return s.Duration
}

// resolve leaves no default in h's settings.
func (c *Config) resolve(h hello, caps efa.Caps) Settings {
	s := h.Settings
	if h.AllSizes {
		limit := 8 * size.MiB
		if !traits[s.withDefaults(caps).Op].isRDMA() {
			limit = c.Devices[0].Limits.SendBytes
		}
		s.Sizes = nil
		for length := size.Bytes(2); length <= limit; length *= 2 {
			s.Sizes = append(s.Sizes, length)
		}
	}
	return s.withDefaults(caps)
}

// slots is how many messages a flow's buffer holds. Requests share one unless each
// is to be checked.
func (s *Settings) slots() int {
	switch {
	case !s.Verify:
		return 1
	case s.echoes():
		return 2
	case s.checksArrivals():
		return receivesPerRequest * s.Depth
	}
	return s.Depth
}

// plausible holds another rank's settings to what the flags allow. They may have defaults left.
func (s *Settings) plausible() bool {
	_, knownOp := traits[s.Op]
	outOfRange := func(length size.Bytes) bool { return length < 1 || length > size.Max }
	return (s.Test == PingPong || s.Test == Bandwidth) && (knownOp || s.Op == "") &&
		len(s.Sizes) <= size.MaxCount && !slices.ContainsFunc(s.Sizes, outOfRange) &&
		s.Depth >= 0 && s.Depth <= MaxDepth && s.Duration >= 0 && s.Duration <= MaxDuration
}

func (s *Settings) complete() bool {
	return s.plausible() && s.Op != "" && len(s.Sizes) > 0 && s.Depth > 0
}

// check holds s, which has its defaults, to the limits.
func (s *Settings) check(devices []inventory.Device) error {
	if len(devices) > MaxDevices {
		return fmt.Errorf("%d devices are more than the limit of %d; name fewer with --device", len(devices), MaxDevices)
	}
	if s.slots() > int(MaxBuffer/s.largest()) {
		return fmt.Errorf("--verify needs room for %d messages of %v, and a buffer is limited to %v; ask for less",
			s.slots(), s.largest(), MaxBuffer)
	}
	for _, d := range devices {
		if err := s.checkDevice(d); err != nil {
			return err
		}
	}
	return nil
}

func (s *Settings) checkDevice(d inventory.Device) error {
	limit, advice := d.Limits.RDMABytes, "use a smaller --size"
	if !traits[s.Op].isRDMA() {
		limit = d.Limits.SendBytes
		if Read.In(d.Caps) {
			advice += ", or --op read"
		}
	}
	switch {
	case !s.Op.In(d.Caps):
		return nil // creating the QP says what is missing
	case s.largest() > limit:
		return fmt.Errorf("one %s on %s is limited to %v, and %v is more; %s", s.Op, d.Name, limit, s.largest(), advice)
	case s.Depth > d.Limits.SendDepth:
		return fmt.Errorf("--depth is %d, and the limit of %s is %d", s.Depth, d.Name, d.Limits.SendDepth)
	}
	return nil
}

// Check refuses what this end cannot do whatever its peer, so that a listener need
// not wait for one to find that out. One device that works is enough.
func (c *Config) Check() error {
	s := c.resolve(c.hello(), c.caps())
	if err := s.check(c.Devices); err != nil {
		return err
	}
	s.Sizes = []size.Bytes{64}
	var first error
	for i := range c.Devices {
		e, err := c.openEndpoint(i, s, requester)
		if err == nil {
			return e.close()
		}
		first = cmp.Or(first, err)
	}
	return first
}
