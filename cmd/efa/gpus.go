package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/sysfs"
)

// parseGPUs reads indexes, PCI addresses and all, and returns each in one spelling.
func parseGPUs(text string) ([]string, error) {
	errSyntax := errors.New("give indexes or PCI addresses as efa topo lists them, or all")
	names, err := parseNames(text)
	if err != nil {
		return nil, errSyntax
	}
	for i, name := range names {
		if index, err := strconv.ParseUint(name, 10, 16); err == nil {
			names[i] = strconv.Itoa(int(index))
		} else if address, err := sysfs.ParseAddress(name); err == nil {
			names[i] = address.String()
		} else if !strings.EqualFold(name, inventory.All) {
			return nil, errSyntax
		}
	}
	return names, nil
}

// selectGPUs finds the GPUs that parseGPUs has read.
func selectGPUs(asked []string) ([]cuda.GPU, error) {
	visible, err := cuda.GPUs()
	if err != nil || inventory.SelectsAll(asked) {
		return visible, err
	}
	var gpus []cuda.GPU
	for _, name := range asked {
		at := slices.IndexFunc(visible, func(g cuda.GPU) bool { return name == strconv.Itoa(g.Index) || name == g.PCIAddress })
		if at < 0 {
			return nil, fmt.Errorf("CUDA shows no GPU %s; use 0 to %d, or check CUDA_VISIBLE_DEVICES", name, len(visible)-1)
		}
		gpus = append(gpus, visible[at])
	}
	return gpus, nil
}

// devicesOfGPUs lists each GPU's share, with the index of the GPU for each device.
func devicesOfGPUs(gpus []cuda.GPU) (devices []inventory.Device, indexes []int, err error) {
	var names []string
	for _, gpu := range gpus {
		share, err := efa.DevicesForGPU(gpu.PCIAddress)
		if err != nil {
			return nil, nil, err
		}
		for _, d := range share {
			names, indexes = append(names, d.Name), append(indexes, gpu.Index)
		}
	}
	devices, err = inventory.Select(names)
	return devices, indexes, err
}
