package sysfs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// RDMADevice is a device of the kernel's infiniband class. What sysfs does not say of
// it is empty.
type RDMADevice struct {
	Name string
	// PCI is nil for a device that is not on PCI.
	PCI *Function
	// NUMANode is -1 if the system does not say.
	NUMANode int
	// The kernel's own efa module has no version.
	Driver, DriverVersion string
}

// IsEFA reports whether the device is on an EFA card.
func (r RDMADevice) IsEFA() bool { return r.PCI != nil && r.PCI.IsEFA() }

func (d Dir) rdmaDir(name string) string { return d.join("class", "infiniband", name) }

// RDMADevice describes the device of that name.
func (d Dir) RDMADevice(name string) RDMADevice {
	parent := filepath.Join(d.rdmaDir(name), "device")
	r := RDMADevice{
		Name: name, NUMANode: numaNode(parent), Driver: driver(parent),
		DriverVersion: readLine(filepath.Join(parent, "driver", "module", "version")),
	}
	if f, ok := readFunction(parent); ok {
		r.PCI = &f
	}
	return r
}

// RDMADevices describes every RDMA device, in the order of [CompareNames].
func (d Dir) RDMADevices() ([]RDMADevice, error) {
	entries, err := os.ReadDir(d.rdmaDir(""))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	devices := make([]RDMADevice, len(entries))
	for i, entry := range entries {
		devices[i] = d.RDMADevice(entry.Name())
	}
	slices.SortFunc(devices, func(a, b RDMADevice) int { return CompareNames(a.Name, b.Name) })
	return devices, nil
}

// CompareNames orders the names of devices. Shorter ones come first, which puts efa_10
// after efa_9.
func CompareNames(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }

// maxName is the kernel's limit on a device's name (IB_DEVICE_NAME_MAX).
const maxName = 64

// ErrNoDevice is the error of [Dir.Counters] for a name that sysfs does not list.
var ErrNoDevice = errors.New("sysfs lists no such RDMA device")

// Counters returns the counters of a device and of its first port, by the kernel's names.
func (d Dir) Counters(name string) (map[string]uint64, error) {
	if len(name) > maxName || name == "." || name != filepath.Base(name) || !filepath.IsLocal(name) {
		return nil, ErrNoDevice
	}
	if _, err := os.Stat(d.rdmaDir(name)); errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoDevice
	}
	counters := map[string]uint64{}
	for _, folder := range []string{"hw_counters", "ports/1/hw_counters"} {
		if err := readCounters(filepath.Join(d.rdmaDir(name), folder), counters); err != nil {
			return nil, err
		}
	}
	return counters, nil
}

func readCounters(dir string, counters map[string]uint64) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if entry.Name() == "lifespan" { // how long the kernel caches the others
			continue
		}
		path := filepath.Join(dir, entry.Name())
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if counters[entry.Name()], err = strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err != nil {
			return fmt.Errorf("%s holds %.40q, which is not a count", path, text)
		}
	}
	return nil
}
