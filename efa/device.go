package efa

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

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
	name = strings.TrimSpace(name)
	if name == "" {
		return openFirst()
	}
	var others []string
	listErr := eachDevice(func(raw *verbs.Device) bool {
		if !strings.EqualFold(raw.NameString(), name) {
			others = append(others, raw.NameString())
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
	case name == filepath.Base(name) && sysfs.Root().RDMADevice(strings.ToLower(name)).IsEFA():
		return nil, noDevice(whyNotListed(sysfs.Root(), strings.ToLower(name)))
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

// eachEFA opens each EFA device and passes it to keep, which then owns it, until keep returns
// false. If no EFA device opens, it returns the last error from opening one.
func eachEFA(keep func(*Context) bool) error {
	var refusal error
	found := false
	err := eachDevice(func(raw *verbs.Device) bool {
		// Another maker's card is not opened, so that its error is not given as why there is no EFA.
		if pci := sysfs.Root().RDMADevice(raw.NameString()).PCI; pci != nil && pci.Vendor != 0 && !pci.IsEFA() {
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
	raws, free, err := verbs.Devices()
	if errors.Is(err, syscall.ENOSYS) { // a kernel with no RDMA modules loaded
		return nil
	}
	if err != nil {
		return failed("list devices", err)
	}
	defer free()
	slices.SortFunc(raws, func(a, b *verbs.Device) int { return sysfs.CompareNames(a.NameString(), b.NameString()) })
	for _, raw := range raws {
		if !visit(raw) {
			break
		}
	}
	return nil
}

func describeDevice(raw *verbs.Device) Device {
	found := sysfs.Root().RDMADevice(raw.NameString())
	d := Device{Name: found.Name, NUMANode: found.NUMANode}
	if guid, err := verbs.GetDeviceGUID(raw); err == nil {
		d.GUID = verbs.BigEndian(guid)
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
	cards, _ := root.EFACards() // what cannot be read counts as missing
	switch {
	case len(cards) == 0:
		return "this machine has no EFA device; attach an EFA interface to an instance type that takes one, " +
			"or run the program on the emulator with efa sim"
	case cards[0].Name == "":
		return cards[0].WhyNoDevice()
	}
	at := slices.IndexFunc(cards, func(c sysfs.Card) bool { return c.Name != "" && hasDeviceFile(root, c.Name) })
	return whyNotListed(root, cards[max(at, 0)].Name)
}

// whyNotListed explains an EFA device that the kernel has and libibverbs does not list.
func whyNotListed(root sysfs.Dir, name string) string {
	if !hasDeviceFile(root, name) {
		return fmt.Sprintf("the kernel has %s, but /dev/infiniband has no uverbs file for it; load the ib_uverbs module, "+
			"and in a container pass the device in", name)
	}
	return fmt.Sprintf("the kernel has %s, which libibverbs does not list; install its efa provider "+
		"(ibverbs-providers), in a release as new as the card", name)
}

// hasDeviceFile takes any device's file for this one's only if sysfs does not say which that is.
func hasDeviceFile(root sysfs.Dir, name string) bool {
	files, _ := filepath.Glob(filepath.Join(deviceFiles, cmp.Or(root.VerbsFile(name), "uverbs*")))
	return len(files) > 0
}
