package efa

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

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
// The result is never empty. It leaves out a device that this process cannot open: one that a
// container was not given, or one that has failed. If that leaves none of the share, it holds
// the nearest devices that the process can open.
//
// The error matches syscall.EINVAL for text that is not an address, and [ErrNoDevice] for an
// address at which there is nothing. It is that of [Open] if no device opens, or if the process
// is out of file descriptors or memory.
func DevicesForGPU(pciAddress string) ([]Device, error) {
	return devicesForGPU(pciAddress, Device.Open)
}

func devicesForGPU(pciAddress string, open func(Device) (*Context, error)) ([]Device, error) {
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
	all, err := AllDevices()
	if err != nil {
		return nil, err
	}
	devices := map[string]Device{}
	for _, d := range all {
		devices[d.PCIAddress] = d
	}
	gpu := functions[at]
	others := sysfs.Cards(functions)
	var share []Device
	for cards := sysfs.Share(gpu, functions); len(share) == 0; cards = sysfs.Nearest(gpu, others) {
		if len(cards) == 0 {
			return nil, whyNoCard(op)
		}
		for _, card := range cards {
			others = slices.DeleteFunc(others, func(f sysfs.Function) bool { return f.Address == card.Address })
			d, listed := devices[card.Address.String()]
			if !listed {
				continue
			}
			if c, err := open(d); err == nil {
				_ = c.Close() // nothing was made on it
				share = append(share, d)
			} else if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM) {
				return nil, err
			}
		}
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
