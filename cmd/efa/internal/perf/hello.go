package perf

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/efa-go/verbs/cmd/efa/internal/crew"
	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efa"
)

// maxAsked bounds the buffers of an end that takes settings from its peer.
const maxAsked = 4 * size.GiB

// hello is what an end has been given.
type hello struct {
	Settings Settings `json:"settings"`
	AllSizes bool     `json:"all_sizes,omitzero"`
	Given    []string `json:"given"`
	Devices  []string `json:"devices"`
	Caps     uint32   `json:"caps"` // an efa.Caps
	Hostname string   `json:"hostname"`
}

// plainName is a name of a device or of a host that is safe to print.
var plainName = regexp.MustCompile(`^[\w.:-]{1,64}$`)

func (c *Config) hello() hello {
	return hello{
		Settings: c.Settings,
		AllSizes: c.AllSizes,
		Given:    c.Given,
		Devices:  inventory.Names(c.Devices),
		Caps:     uint32(c.caps()),
		Hostname: inventory.Hostname(),
	}
}

// matchDevices gives an end that was not told which devices to use as many as its peer has.
func (c *Config) matchDevices(count int) error {
	if c.UseDevices == nil || count == len(c.Devices) || count < 1 || count > MaxDevices {
		return nil
	}
	return c.UseDevices(c, count)
}

// agree returns the plan that both ends arrive at. A flag that only one was given holds for both.
func (c *Config) agree(theirs hello) (Plan, error) {
	if !theirs.Settings.plausible() {
		return Plan{}, describePeer(crew.ErrNonsense)
	}
	if i := slices.IndexFunc(theirs.Devices, func(name string) bool { return !plainName.MatchString(name) }); i >= 0 {
		return Plan{}, fmt.Errorf("the peer calls a device %.40q, which is no device's name", theirs.Devices[i])
	}
	merged, differences := c.hello().merge(theirs)
	if len(differences) > 0 {
		return Plan{}, fmt.Errorf("the peer has other settings: %s; give both ends the same", strings.Join(differences, ", "))
	}
	plan := Plan{
		Settings:    c.resolve(merged, c.caps()&efa.Caps(theirs.Caps)),
		Devices:     inventory.Names(c.Devices),
		PeerDevices: theirs.Devices,
		Direct:      c.Direct,
		GPU:         c.GPUs != nil,
		GPUs:        c.GPUs,
	}
	if plainName.MatchString(theirs.Hostname) {
		plan.PeerHostname = theirs.Hostname
	}
	if err := plan.check(c.Devices); err != nil {
		return Plan{}, err
	}
	buffers := size.Bytes(len(c.Devices)*plan.slots()) * plan.largest()
	if plan.Bidirectional {
		buffers *= 2
	}
	onlyTheirs := func(flag string) bool { return !slices.Contains(c.Given, flag) }
	if buffers > maxAsked && slices.ContainsFunc(theirs.Given, onlyTheirs) {
		return Plan{}, fmt.Errorf("the peer asks for buffers of %v, and the limit is %v; to allow that, give both ends the same flags", buffers, maxAsked)
	}
	return plan, nil
}

// merge takes from theirs the flags that only it was given, and describes those that both have and differ in.
func (h hello) merge(theirs hello) (merged hello, differences []string) {
	differ := func(name string, here, there any) {
		if a, b := fmt.Sprint(here), fmt.Sprint(there); a != b {
			differences = append(differences, fmt.Sprintf("%s is %.80q here and %.80q there", name, a, b))
		}
	}
	takes := func(flag string, here, there any) bool {
		ours, given := slices.Contains(h.Given, flag), slices.Contains(theirs.Given, flag)
		if ours && given {
			differ("--"+flag, here, there)
		}
		return given && !ours
	}
	s, t := &h.Settings, theirs.Settings
	differ("the command", s.Test, t.Test)
	if takes("op", s.Op, t.Op) {
		s.Op = t.Op
	}
	if takes("size", h.sizes(), theirs.sizes()) {
		s.Sizes = t.Sizes
		h.AllSizes = theirs.AllSizes
	}
	if takes("depth", s.Depth, t.Depth) {
		s.Depth = t.Depth
	}
	if takes("duration", s.Duration, t.Duration) {
		s.Duration = t.Duration
	}
	if takes("verify", s.Verify, t.Verify) {
		s.Verify = t.Verify
	}
	if takes("bidirectional", s.Bidirectional, t.Bidirectional) {
		s.Bidirectional = t.Bidirectional
	}
	differ("the number of devices", len(h.Devices), len(theirs.Devices))
	return h, differences
}

func (h hello) sizes() string {
	if h.AllSizes {
		return "all"
	}
	return strings.Trim(fmt.Sprint(h.Settings.Sizes), "[]")
}
