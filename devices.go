package verbs

import (
	"slices"
	"sync"
	"unsafe"
)

// Devices is [GetDeviceList] with the list as a slice, which is the caller's to sort or
// filter. It is empty on a machine with no RDMA device. After free, only the devices
// that were opened may be used. Calling free again, or after an error, does nothing.
func Devices() (devices []*Device, free func(), err error) {
	var n int32
	list, err := GetDeviceList(&n)
	if err != nil {
		return nil, func() {}, err
	}
	free = sync.OnceFunc(func() { _ = FreeDeviceList(list) }) // it fails only with no library
	return slices.Clone(unsafe.Slice(list, n)), free, nil
}
