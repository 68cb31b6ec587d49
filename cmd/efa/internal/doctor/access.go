package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
)

// checkAccess returns the devices that opened. A card with no device file may be another
// container's, so it is only a warning, unless it was asked for or is all that there is.
func checkAccess(asked []string) (devices []inventory.Device, checks []Check) {
	c := Check{Name: "access"}
	cards, err := inventory.Survey(asked)
	if err != nil {
		return nil, []Check{c.because(Fail, err)}
	}
	devices = inventory.Usable(cards)
	if len(devices) > 0 {
		checks = append(checks, c.found(OK, "opened %s", summarize(inventory.Names(devices))))
	}
	for _, problem := range []inventory.Problem{inventory.NoDriver, inventory.DoesNotOpen, inventory.NoDeviceFile} {
		alike := slices.DeleteFunc(slices.Clone(cards), func(card inventory.Card) bool { return card.Problem != problem })
		if len(alike) == 0 {
			continue
		}
		var names []string
		for _, card := range alike {
			names = append(names, card.Name)
		}
		cause := alike[0].Err.Error()
		switch {
		case problem == inventory.NoDeviceFile && len(devices) > 0 && inventory.SelectsAll(asked):
			checks = append(checks, c.found(Warn, "%s not checked, which is right if they are another container's: %s", strings.Join(names, ", "), cause))
		case len(names) > 1:
			checks = append(checks, c.found(Fail, "%s (likewise %s)", cause, strings.Join(names[1:], ", ")))
		default:
			checks = append(checks, c.found(Fail, "%s", cause))
		}
	}
	return devices, checks
}

// summarize names a few devices, and counts many.
func summarize(names []string) string {
	if len(names) > 4 {
		return fmt.Sprintf("%d devices, from %s to %s", len(names), names[0], names[len(names)-1])
	}
	return strings.Join(names, ", ")
}

// checkLinks only reports. A host may be built with cards of two rates, and efa check judges them.
func checkLinks(devices []inventory.Device) Check {
	var rates []string
	names := map[string][]string{}
	for _, d := range devices {
		rate := d.LinkRate()
		if names[rate] == nil {
			rates = append(rates, rate)
		}
		names[rate] = append(names[rate], d.Name)
	}
	for i, rate := range rates {
		rates[i] = rate + " on " + summarize(names[rate])
	}
	return Check{Name: "link"}.found(OK, "%s", strings.Join(rates, "; "))
}
