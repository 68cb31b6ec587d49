package perf

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/efa"
)

// protocol changes when two versions of the command can no longer run together.
const protocol = 1

// hello is each end's first message. Nothing is allocated on its word: it has to
// match what this end was given.
type hello struct {
	Protocol int      `json:"protocol"`
	Settings Settings `json:"settings"`
	Devices  []string `json:"devices"`
	// Caps is a number, which any version can read.
	Caps uint32 `json:"caps"`
	// PerPair says that this end takes failed and busy messages, reports each pair and can
	// run in both directions. The first release lacks it, and Hostname.
	PerPair  bool   `json:"per_pair,omitzero"`
	Hostname string `json:"hostname,omitzero"`
}

// plainName is a name of a device or of a host that is safe to print.
var plainName = regexp.MustCompile(`^[\w.:-]{1,64}$`)

func (c *Config) hello() hello {
	return hello{
		Protocol: protocol, Settings: c.Settings, Devices: inventory.Names(c.Devices), Caps: uint32(c.caps()),
		PerPair: true, Hostname: inventory.Hostname(),
	}
}

// agree returns the plan that both ends arrive at.
func (c *Config) agree(theirs hello) (Plan, error) {
	if theirs.Protocol != protocol {
		return Plan{}, fmt.Errorf("the peer speaks protocol %d, and this end %d; run the same version of efa at both ends", theirs.Protocol, protocol)
	}
	if c.Bidirectional && !theirs.PerPair {
		return Plan{}, errors.New("the peer's efa is too old for --bidirectional; upgrade it, or drop that flag")
	}
	if differences := c.hello().differences(theirs); len(differences) > 0 {
		return Plan{}, fmt.Errorf("the peer has other settings: %s; give both ends the same", strings.Join(differences, ", "))
	}
	if i := slices.IndexFunc(theirs.Devices, func(name string) bool { return !plainName.MatchString(name) }); i >= 0 {
		return Plan{}, fmt.Errorf("the peer calls a device %.40q, which is no device's name", theirs.Devices[i])
	}
	plan := Plan{
		Settings: c.withDefaults(c.caps() & efa.Caps(theirs.Caps)),
		Devices:  inventory.Names(c.Devices), PeerDevices: theirs.Devices, Direct: c.Direct, GPU: c.GPUs != nil, GPUs: c.GPUs,
	}
	if plainName.MatchString(theirs.Hostname) {
		plan.PeerHostname = theirs.Hostname
	}
	return plan, plan.check(c.Devices)
}

func (h hello) differences(theirs hello) (found []string) {
	here, there := h.shared(), theirs.shared()
	for i := range here {
		if here[i].value != there[i].value {
			found = append(found, fmt.Sprintf("%s is %.80q here and %.80q there", here[i].name, here[i].value, there[i].value))
		}
	}
	return found
}

type setting struct{ name, value string }

func (h hello) shared() []setting {
	s := h.Settings
	given := func(set bool, text string) string {
		if !set {
			return "not given"
		}
		return text
	}
	return []setting{
		{"the command", string(s.Test)},
		{"--op", given(s.Op != "", string(s.Op))},
		{"--size", given(len(s.Sizes) > 0, strings.Trim(fmt.Sprint(s.Sizes), "[]"))},
		{"--depth", given(s.Depth != 0, fmt.Sprint(s.Depth))},
		{"--duration", s.Duration.String()},
		{"--verify", given(s.Verify, "given")},
		{"--bidirectional", given(s.Bidirectional, "given")},
		{"sustained verification", given(s.Sustain, "given")},
		{"the number of devices", fmt.Sprint(len(h.Devices))},
	}
}
