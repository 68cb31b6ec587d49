package efa

import (
	"errors"
	"fmt"
	"math/bits"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/sysfs"
)

// Device is an RDMA device that is not yet open (struct ibv_device).
type Device struct {
	// Name is the kernel's, such as rdmap85s0 or efa_0.
	Name string
	GUID uint64 `format:"%#016x"`
	// PCIAddress is like 0000:55:00.0, or empty for a device that is not on PCI.
	PCIAddress string
	// NUMANode is -1 if the system does not say.
	NUMANode int
}

// AllDevices lists every RDMA device, by name (ibv_get_device_list). With none it
// returns an empty list, and with no rdma-core [ErrNoLibrary].
func AllDevices() (devices []Device, err error) {
	err = eachDevice(func(raw *verbs.Device) bool {
		devices = append(devices, describeDevice(raw))
		return true
	})
	return devices, err
}

// Devices lists the EFA devices, as [AllDevices] does. It opens each device to ask
// (efadv_query_device), so it passes over those that this process may not open, as
// in a container that was given some of a host's. If that leaves none, it says why.
func Devices() (devices []Device, err error) {
	err = eachEFA(func(c *Context) bool {
		devices = append(devices, c.device)
		_ = c.Close() // nothing was made on it
		return true
	})
	return devices, err
}

// Open opens the device of that name, or the first EFA device if name is empty
// (ibv_open_device). Spaces around the name and its letter case do not matter. The
// error matches [ErrNoLibrary], [ErrNoDevice] or [io/fs.ErrPermission] when one of those
// is the cause.
func Open(name string) (c *Context, err error) {
	if len(name) > maxText {
		return nil, noDevice(fmt.Sprintf("the name has %d bytes, which no device's has; take one from Devices", len(name)))
	}
	if name = strings.TrimSpace(name); name == "" {
		return openFirst()
	}
	var others []string
	listErr := eachDevice(func(raw *verbs.Device) bool {
		if !strings.EqualFold(nameOf(raw), name) {
			others = append(others, nameOf(raw))
			return true
		}
		c, err = openDevice(describeDevice(raw), raw)
		return false
	})
	switch {
	case listErr != nil:
		return nil, listErr
	case c != nil || err != nil:
		return c, err
	case len(others) == 0:
		return nil, noDevice(whyNoDevice(sysfs.Root()))
	}
	return nil, noDevice(fmt.Sprintf("no device is named %.64q; use one of %s", name, strings.Join(others, ", ")))
}

// Open opens d.
func (d Device) Open() (*Context, error) {
	if d.Name == "" {
		return nil, noDevice("the Device has no name; take one from Devices")
	}
	return Open(d.Name)
}

func openFirst() (first *Context, err error) {
	err = eachEFA(func(c *Context) bool {
		first = c
		return false
	})
	if err == nil && first == nil {
		err = noDevice(whyNoDevice(sysfs.Root()))
	}
	return first, err
}

// eachEFA opens each EFA device and gives it to keep, until that returns
// false.
func eachEFA(keep func(*Context) bool) error {
	var refusal error
	found := false
	err := eachDevice(func(raw *verbs.Device) bool {
		// That another maker's card cannot be opened is no reason to give.
		if found := sysfs.Root().RDMADevice(nameOf(raw)); found.PCI != nil && found.PCI.Vendor != 0 && !found.IsEFA() {
			return true
		}
		c, err := openDevice(describeDevice(raw), raw)
		switch {
		case err != nil:
			refusal = err
			return true
		case !c.isEFA:
			_ = c.Close() // nothing was made on it
			return true
		}
		found = true
		return keep(c)
	})
	if err == nil && !found {
		return refusal
	}
	return err
}

// eachDevice calls visit in order of name, until that returns false.
func eachDevice(visit func(*verbs.Device) bool) error {
	var count int32
	list, err := verbs.GetDeviceList(&count)
	if errors.Is(err, syscall.ENOSYS) { // a kernel with no RDMA modules loaded
		return nil
	}
	if err != nil {
		return failed("list devices", err)
	}
	defer func() { _ = verbs.FreeDeviceList(list) }() // it fails only with no library

	raws := slices.Clone(unsafe.Slice(list, count))
	slices.SortFunc(raws, func(a, b *verbs.Device) int { return sysfs.CompareNames(nameOf(a), nameOf(b)) })
	for _, raw := range raws {
		if !visit(raw) {
			break
		}
	}
	return nil
}

func nameOf(raw *verbs.Device) string { return cString(raw.Name[:]) }

func describeDevice(raw *verbs.Device) Device {
	found := sysfs.Root().RDMADevice(nameOf(raw))
	d := Device{Name: found.Name, NUMANode: found.NUMANode}
	if guid, err := verbs.GetDeviceGUID(raw); err == nil {
		d.GUID = fromBigEndian(guid)
	}
	if found.PCI != nil {
		d.PCIAddress = found.PCI.Address.String()
	}
	return d
}

func noDevice(cause string) error { return &sentinelError{ErrNoDevice, opOpen, cause} }

// whyNoDevice traces an EFA card from the PCI bus up to libibverbs, and names the first
// step that is missing.
func whyNoDevice(root sysfs.Dir) string {
	// What cannot be read counts as missing.
	functions, _ := root.Functions()
	devices, _ := root.RDMADevices()
	files, _ := filepath.Glob(filepath.Join(deviceFiles, "uverbs*"))
	switch {
	case len(sysfs.Cards(functions)) == 0:
		return "this machine has no EFA device; attach an EFA interface to an instance type that takes one, " +
			"or run the program on the emulator with efa sim"
	case !slices.ContainsFunc(devices, sysfs.RDMADevice.IsEFA):
		return "an EFA card is on the PCI bus, but no driver serves it; load one with modprobe efa"
	case len(files) == 0:
		return "the EFA driver is loaded, but /dev/infiniband has no uverbs file; load the ib_uverbs module, " +
			"and in a container pass the device in"
	}
	return "the kernel has an EFA device that libibverbs does not list; install its efa provider " +
		"(ibverbs-providers), in a release as new as the card"
}

func cString(chars []byte) string {
	text, _, _ := strings.Cut(string(chars), "\x00")
	return text
}

// fromBigEndian serves the two supported CPUs, which are little-endian.
func fromBigEndian[T ~uint64](value T) uint64 { return bits.ReverseBytes64(uint64(value)) }
