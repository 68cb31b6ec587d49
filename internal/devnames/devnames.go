// Package devnames gives the default list of devices to package helpers and to the command.
package devnames

import "github.com/efa-go/verbs/efa"

// All names every EFA device. With none, it returns the empty name, which stands for the
// first device: opening that gives an error which says why there is none.
func All() ([]string, error) {
	devices, err := efa.Devices()
	if err != nil {
		return nil, err
	}
	names := make([]string, max(len(devices), 1))
	for i, device := range devices {
		names[i] = device.Name
	}
	return names, nil
}
