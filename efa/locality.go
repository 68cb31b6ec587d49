package efa

import (
	"fmt"
	"slices"

	"github.com/efa-go/verbs/internal/sysfs"
)

// DevicesForGPU returns a GPU's share of the EFA devices that are nearest to it. They are
// in order of PCI address, so the lists of two hosts of one type pair up. The address may
// be in any form that sysfs, CUDA, lspci or nvidia-smi prints.
//
// Nearness is read from the PCI tree, and then from the NUMA node; if need be, the nearest
// devices are on another node. The other GPUs are the PCI functions with this one's vendor
// and device id, whether or not the process can use them. Those that are equally near the
// same devices split them, or share them evenly if there are too few.
//
// The result holds only devices that this process can open, and is never empty: if it can
// open none of the share, it gets the nearest that it can. The error matches
// syscall.EINVAL for text that is not an address, and [ErrNoDevice] for an address at which
// there is nothing. If no device opens, the error is that of [Open].
func DevicesForGPU(pciAddress string) ([]Device, error) {
	const op = "find the devices of a GPU"
	address, err := sysfs.ParseAddress(pciAddress)
	if err != nil {
		return nil, invalid(op, "%v", err)
	}
	functions, err := sysfs.Root().Functions()
	if err != nil {
		return nil, failed(op, err)
	}
	at := slices.IndexFunc(functions, func(f sysfs.Function) bool { return f.Address == address })
	if at < 0 {
		return nil, &sentinelError{ErrNoDevice, op, fmt.Sprintf("there is no PCI function at %v; take the address from cuda.GPUs, nvidia-smi or lspci -D", address)}
	}
	listed, err := AllDevices()
	if err != nil {
		return nil, err
	}
	devices := map[string]Device{}
	for _, d := range listed {
		devices[d.PCIAddress] = d
	}
	inaccessible := func(card sysfs.Function) bool {
		c, err := devices[card.Address.String()].Open()
		return err != nil || c.Close() != nil
	}
	cards := slices.DeleteFunc(sysfs.Share(functions[at], functions), inaccessible)
	if len(cards) == 0 {
		cards = sysfs.Nearest(functions[at], slices.DeleteFunc(sysfs.Cards(functions), inaccessible))
	}
	if len(cards) == 0 {
		return nil, whyNoCard(op)
	}
	share := make([]Device, len(cards))
	for i, card := range cards {
		share[i] = devices[card.Address.String()]
	}
	return share, nil
}

// whyNoCard explains a PCI bus on which no card opens.
func whyNoCard(op string) error {
	c, err := Open("")
	if err != nil {
		return err
	}
	defer c.Close()
	return &sentinelError{ErrNoDevice, op, fmt.Sprintf("sysfs does not show %s on the PCI bus; mount all of /sys", c.Name())}
}
