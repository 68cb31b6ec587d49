package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/sysfs"
)

// Problem is why a card cannot be used.
type Problem string

// The problems. Only NoDeviceFile can be by design, as in a container that has some of a host's cards.
const (
	NoDriver     Problem = "no-driver"
	NoDeviceFile Problem = "no-device-file"
	DoesNotOpen  Problem = "does-not-open"
)

// Card is an EFA card that the host has, whether or not it works. With a Problem, Device has only
// a name and a PCI address, and with no driver the name is that address.
type Card struct {
	Device
	Problem Problem
	Err     error
}

// Survey compares what libibverbs lists with the PCI bus, so that no card goes unnoticed. It
// returns the cards that asked selects: with All, in order of name, and those with no driver last.
func Survey(asked []string) ([]Card, error) {
	onBus, err := sysfs.Root().EFACards()
	if err != nil {
		return nil, err
	}
	opened, err := efa.Devices() // for any other error, each card will give its own
	if errors.Is(err, efa.ErrNoLibrary) {
		return nil, err
	}
	for _, d := range opened { // sysfs may be mounted only in part
		if !slices.ContainsFunc(onBus, func(c sysfs.Card) bool { return c.Name == d.Name }) {
			onBus = append(onBus, sysfs.Card{Name: d.Name})
		}
	}
	if len(onBus) == 0 {
		_, err := Describe("") // which says why there is none
		return nil, cmp.Or(err, efa.ErrNoDevice)
	}
	if onBus, err = SelectCards(onBus, asked); err != nil {
		return nil, err
	}
	cards := make([]Card, len(onBus))
	for i, c := range onBus {
		cards[i] = examine(c)
	}
	return cards, nil
}

// CheckNames tells a mistyped name from a card that is in trouble. It opens no device. A host with
// no card at all is in trouble, whatever the names.
func CheckNames(asked []string) error {
	cards, _ := sysfs.Root().EFACards() // Survey reports the failure
	if len(cards) == 0 {
		return nil
	}
	_, err := SelectCards(cards, asked)
	return err
}

// SelectCards returns those of cards that asked selects. If some have lost their driver, and so
// their name, a name that no card has selects those.
func SelectCards(cards []sysfs.Card, asked []string) (selected []sysfs.Card, err error) {
	if SelectsAll(asked) {
		return cards, nil
	}
	var names []string
	var nameless []sysfs.Card
	for _, c := range cards {
		if c.HasDriver() {
			names = append(names, c.Label())
		} else {
			nameless = append(nameless, c)
		}
	}
	for _, name := range asked {
		matches := nameless
		if at := slices.IndexFunc(cards, func(c sysfs.Card) bool { return strings.EqualFold(c.Label(), name) }); at >= 0 {
			matches = cards[at : at+1]
		}
		if len(matches) == 0 {
			return nil, fmt.Errorf("no device is named %.64q; use one of %s", name, strings.Join(names, ", "))
		}
		for _, c := range matches {
			if !slices.ContainsFunc(selected, func(s sysfs.Card) bool { return s.Label() == c.Label() }) {
				selected = append(selected, c)
			}
		}
	}
	return selected, nil
}

func examine(c sysfs.Card) Card {
	card := Card{Device: Device{Name: c.Label()}}
	if c.Vendor != 0 {
		card.PCIAddress = c.Address.String()
	}
	if c.Name == "" {
		card.Err = errors.New(c.WhyNoDevice())
		card.Problem = NoDriver
		if c.HasDriver() {
			card.Problem = NoDeviceFile
		}
		return card
	}
	d, err := Describe(c.Name)
	switch {
	case err == nil:
		return Card{Device: d}
	case errors.Is(err, efa.ErrNoDevice), errors.Is(err, syscall.EPERM): // EPERM is a device cgroup's refusal
		card.Problem = NoDeviceFile
	default:
		card.Problem = DoesNotOpen
	}
	card.Err = err
	return card
}

// Usable returns the cards that have no problem.
func Usable(cards []Card) []Device {
	devices := []Device{}
	for _, c := range cards {
		if c.Problem == "" {
			devices = append(devices, c.Device)
		}
	}
	return devices
}
