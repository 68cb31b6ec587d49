package efa

import (
	"errors"
	"fmt"

	"github.com/efa-go/verbs/internal/sysfs"
)

// HardwareCounters returns the driver's counters for d and its port, by the kernel's
// names, such as tx_bytes and rx_drops. They count for all processes together, and the
// kernel caches them for some milliseconds. A counter that the driver lacks is not in the
// map. It reads sysfs, and needs no open device.
//
// If the device is not there, the error matches [ErrNoDevice].
func (d Device) HardwareCounters() (map[string]uint64, error) {
	const op = "read hardware counters"
	counters, err := sysfs.Root().Counters(d.Name)
	if errors.Is(err, sysfs.ErrNoDevice) {
		return nil, &sentinelError{ErrNoDevice, op, fmt.Sprintf("no device is named %.64q; take one from Devices", d.Name)}
	}
	return counters, failed(op, err)
}
