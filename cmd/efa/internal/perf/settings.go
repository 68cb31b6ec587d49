// Package perf measures latency and bandwidth between two ends, which agree on what to
// do over a TCP connection. The client decides when each step begins.
//
// Each device makes a pair with its counterpart at the other end. Pairs run side by side,
// and fail alone. A pair has a flow of requests from the client to the server and, in a
// bidirectional run, a reverse flow.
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
	MaxDevices = 32
	MaxDepth   = 4096
	MaxBuffer  = size.GiB // for each flow, at each end

	defaultDepth    = 64
	defaultInFlight = 256 * size.MiB
)

// Settings are what both ends must be given alike. Op, Sizes and Depth default by
// the devices when they are zero.
type Settings struct {
	Test  Test         `json:"test"`
	Op    Op           `json:"op"`
	Sizes []size.Bytes `json:"sizes"`
	Depth int          `json:"depth"`
	// Duration is for each size. Each is moved once at least.
	Duration time.Duration `json:"duration_ns"`
	Verify   bool          `json:"verify"`
	// Sustain makes a verified bandwidth test of writes or reads keep its queue full for
	// the whole Duration, and compare only what is in the buffer at the end.
	Sustain bool `json:"sustain,omitzero"`
	// Bidirectional has both ends post requests at once.
	Bidirectional bool `json:"bidirectional"`
}

// Config is all that one end needs.
type Config struct {
	Settings
	Devices []inventory.Device
	// GPUs has, for each device, the index of the GPU that holds its buffers. It is nil
	// for host memory.
	GPUs   []int
	Direct bool
	// Timeout is how long the peer or the device may be silent.
	Timeout time.Duration
}

// Plan is Settings with no default left. Its JSON form is promised.
type Plan struct {
	Settings
	Devices     []string `json:"devices"`
	PeerDevices []string `json:"peer_devices"`
	// PeerHostname is empty if the peer's version does not send it.
	PeerHostname string `json:"peer_hostname"`
	Direct       bool   `json:"direct"`
	GPU          bool   `json:"gpu"`
	GPUs         []int  `json:"gpus,omitempty"`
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

// stepTime is how long a step keeps posting. Zero is one queueful, which is then checked.
func (s *Settings) stepTime() time.Duration {
	if !s.Verify || s.Sustain && s.Test == Bandwidth && !traits[s.Op].arrives() {
		return s.Duration
	}
	return 0
}

// AllSizes doubles from 2 bytes to 8 MiB, or as far as c's operation goes.
func (c *Config) AllSizes() (sizes []size.Bytes) {
	limit := 8 * size.MiB
	if op := c.withDefaults(c.caps()).Op; !traits[op].isRDMA() {
		limit = c.Devices[0].Limits.SendBytes
	}
	for length := size.Bytes(2); length <= limit; length *= 2 {
		sizes = append(sizes, length)
	}
	return sizes
}

// slots is how many messages a flow's buffer holds. Requests share one unless each
// is to be checked.
func (s *Settings) slots() int {
	switch {
	case !s.Verify:
		return 1
	case s.echoes():
		return 2
	}
	return s.Depth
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
	s := c.withDefaults(c.caps())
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
