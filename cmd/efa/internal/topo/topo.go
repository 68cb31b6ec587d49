// Package topo finds where a host's GPUs and EFA cards sit on its PCI tree, and draws that.
package topo

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/sysfs"
)

// Host is the GPUs and the cards, each in order of PCI address. Its JSON form is promised.
type Host struct {
	GPUs  []GPU  `json:"gpus"`
	Cards []Card `json:"devices"`
}

// Place is where a PCI function sits.
type Place struct {
	PCIAddress string `json:"pci_address"`
	// Path is the root bus, each bridge and the function, with slashes between.
	Path     string `json:"pci_path"`
	NUMANode int    `json:"numa_node"`
}

// GPU is a GPU and its share of the cards.
type GPU struct {
	Place
	// Index and Name are CUDA's. They are nil and empty for a GPU that it does not show.
	Index *int   `json:"index"`
	Name  string `json:"name"`
	// Devices is what efa.DevicesForGPU gives this process.
	Devices []string `json:"devices"`
}

// Card is an EFA card.
type Card struct {
	// Name is empty if no driver serves the card.
	Name string `json:"name"`
	Place
	// Accessible says whether this process can open it.
	Accessible bool `json:"accessible"`
}

// PCI's numbers. A VGA controller is a GPU only if a maker of GPUs made it, since every
// instance has Amazon's for its console.
const (
	classVGA         = 0x0300
	class3D          = 0x0302
	classDisplay     = 0x0380
	classAccelerator = 0x1200
	vendorNVIDIA     = 0x10de
	vendorAMD        = 0x1002
)

func isGPU(f sysfs.Function) bool {
	return f.Class == class3D || f.Class == classAccelerator ||
		(f.Class == classVGA || f.Class == classDisplay) && (f.Vendor == vendorNVIDIA || f.Vendor == vendorAMD)
}

// Find describes this host. With an example, the GPUs are the functions that have its vendor
// and device id. If no card can be opened, it returns what it has found and the reason.
func Find(example *sysfs.Address) (Host, error) {
	h := Host{GPUs: []GPU{}, Cards: []Card{}}
	functions, err := sysfs.Root().Functions()
	if err != nil {
		return h, err
	}
	selects := isGPU
	if example != nil {
		like, ok := sysfs.Root().Function(*example)
		if !ok {
			return h, fmt.Errorf("there is no PCI function at %v; take the address from nvidia-smi or lspci -D", *example)
		}
		selects = func(f sysfs.Function) bool { return f.Vendor == like.Vendor && f.Device == like.Device }
	}
	if h.Cards, err = findCards(functions); err != nil {
		return h, err
	}
	visible, _ := cuda.GPUs() // without CUDA, GPUs have only their addresses
	var failure error
	for _, f := range functions {
		if !selects(f) {
			continue
		}
		gpu := GPU{Place: placeOf(f), Devices: []string{}}
		if at := slices.IndexFunc(visible, func(g cuda.GPU) bool { return g.PCIAddress == gpu.PCIAddress }); at >= 0 {
			gpu.Index = &visible[at].Index
			gpu.Name = visible[at].Name
		}
		share, err := efa.DevicesForGPU(gpu.PCIAddress)
		for _, d := range share {
			gpu.Devices = append(gpu.Devices, d.Name)
		}
		h.GPUs = append(h.GPUs, gpu)
		failure = cmp.Or(failure, err)
	}
	if !slices.ContainsFunc(h.Cards, func(c Card) bool { return c.Accessible }) {
		failure = cmp.Or(failure, tryOpen(""))
	}
	return h, failure
}

func findCards(functions []sysfs.Function) ([]Card, error) {
	devices, err := sysfs.Root().RDMADevices()
	cards := []Card{}
	for _, f := range sysfs.Cards(functions) {
		card := Card{Place: placeOf(f)}
		if at := slices.IndexFunc(devices, func(d sysfs.RDMADevice) bool { return d.PCI != nil && d.PCI.Address == f.Address }); at >= 0 {
			card.Name = devices[at].Name
			card.Accessible = tryOpen(devices[at].Name) == nil
		}
		cards = append(cards, card)
	}
	return cards, err
}

func tryOpen(name string) error {
	c, err := efa.Open(name)
	if err != nil {
		return err
	}
	return c.Close()
}

func placeOf(f sysfs.Function) Place {
	address := f.Address.String()
	return Place{PCIAddress: address, Path: strings.Join(slices.Concat(f.Upstream, []string{address}), "/"), NUMANode: f.NUMANode}
}
