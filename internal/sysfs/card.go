package sysfs

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
)

// Card is an EFA function, and the RDMA device that its driver has made of it.
type Card struct {
	Function
	// Name is empty if there is no such device.
	Name string
}

// Label is the card's name, or without one its PCI address.
func (c Card) Label() string { return cmp.Or(c.Name, c.Address.String()) }

// HasDriver reports whether the EFA driver is bound to the card.
func (c Card) HasDriver() bool { return c.Name != "" || c.Driver == efaDriver }

// WhyNoDevice explains a card that has no Name.
func (c Card) WhyNoDevice() string {
	switch c.Driver {
	case "":
		return fmt.Sprintf("the EFA card at %v is on the PCI bus, but no driver serves it; load one with modprobe efa, "+
			"or if that is loaded, see the kernel's log", c.Address)
	case efaDriver:
		return fmt.Sprintf("the EFA card at %v has its driver, but its device is not in this network namespace", c.Address)
	}
	return fmt.Sprintf("the EFA card at %v is bound to %.40q; bind it to the efa driver", c.Address, c.Driver)
}

// EFACards lists the cards that have a device in the order of [CompareNames], and then the others.
func (d Dir) EFACards() ([]Card, error) {
	devices, err := d.RDMADevices()
	if err != nil {
		return nil, err
	}
	var cards []Card
	for _, device := range devices {
		if device.IsEFA() {
			cards = append(cards, Card{*device.PCI, device.Name})
		}
	}
	functions, err := d.Functions()
	for _, f := range Cards(functions) {
		if !slices.ContainsFunc(cards, func(c Card) bool { return c.Address == f.Address }) {
			cards = append(cards, Card{Function: f})
		}
	}
	return cards, err
}

// VerbsFile returns the name of a device's file under /dev/infiniband, or "" if sysfs does not say.
func (d Dir) VerbsFile(name string) string {
	nodes, _ := filepath.Glob(d.join("class", "infiniband_verbs", "uverbs*")) // the pattern is valid
	for _, node := range nodes {
		if readLine(filepath.Join(node, "ibdev")) == name {
			return filepath.Base(node)
		}
	}
	return ""
}

// LinkLimit describes the fastest PCIe link that a function and the port above it are built for,
// like "16 GT/s x8". It is empty if sysfs does not say. The link's present state is left out, as
// one that has trained lower is a fault.
func (d Dir) LinkLimit(a Address) string {
	dir, err := filepath.EvalSymlinks(d.join("bus", "pci", "devices", a.String()))
	if err != nil {
		return ""
	}
	least := func(file string) (value float64) {
		for _, end := range []string{dir, filepath.Dir(dir)} {
			var own float64
			_, _ = fmt.Sscan(readLine(filepath.Join(end, file)), &own) // 0 if it is missing or "Unknown"
			value = min(cmp.Or(value, own), cmp.Or(own, value))
		}
		return value
	}
	speed, width := least("max_link_speed"), least("max_link_width")
	if speed == 0 || width == 0 {
		return ""
	}
	return fmt.Sprintf("%v GT/s x%v", speed, width)
}

// Identity is the same for all processes that have the card at a, in any container, and differs
// for every other card of any host.
func (d Dir) Identity(a string) string {
	return readLine("/proc/sys/kernel/random/boot_id") + ":" + d.join(a)
}
