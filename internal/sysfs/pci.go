package sysfs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Address is a PCI function's domain, bus, device and function, packed so that
// addresses compare in that order.
type Address uint64

// maxAddressText leaves room for spaces around the longest form.
const maxAddressText = 256

var (
	addressSyntax = regexp.MustCompile(`^(?i)(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([01]?[0-9a-f])\.([0-7])$`)
	rootBusSyntax = regexp.MustCompile(`^pci[0-9a-f]{4,8}:[0-9a-f]{2}$`)
)

// ParseAddress reads an address as sysfs, CUDA, lspci or nvidia-smi prints it: in
// either letter case, with a domain of up to eight digits, or with none for domain 0.
func ParseAddress(text string) (Address, error) {
	var fields []string
	if len(text) <= maxAddressText {
		fields = addressSyntax.FindStringSubmatch(strings.TrimSpace(text))
	}
	if fields == nil {
		return 0, fmt.Errorf("%.40q is not a PCI address; write it like 0000:53:00.0 or 53:00.0", text)
	}
	var a Address
	for _, field := range fields[1:] {
		value, _ := strconv.ParseUint(cmp.Or(field, "0"), 16, 32) // the syntax has been checked
		a = a<<8 | Address(value)
	}
	return a, nil
}

// String returns the form that sysfs uses, like 0000:53:00.0.
func (a Address) String() string {
	return fmt.Sprintf("%04x:%02x:%02x.%x", uint32(a>>24), uint8(a>>16), uint8(a>>8), uint8(a))
}

// Function is a PCI function. What sysfs does not say of it is zero.
type Function struct {
	Address Address
	// Upstream names the root bus, like pci0000:44, and then each bridge from there
	// down to the function.
	Upstream       []string
	Vendor, Device uint16
	// Class is the base class and the subclass, like 0x0302.
	Class uint16
	// NUMANode is -1 if the system does not say.
	NUMANode int
	// Driver is the name of the driver that is bound to the function.
	Driver string
}

const (
	vendorAmazon = 0x1d0f
	efaParts     = 0xefa0 // the last digit is the generation
	efaDriver    = "efa"
)

// IsEFA reports whether f is an EFA card, with or without a driver.
func (f Function) IsEFA() bool {
	return f.Vendor == vendorAmazon && (f.Device&^0xf == efaParts || f.Driver == efaDriver)
}

// Functions lists all PCI functions, in order of address. A system with no PCI bus
// has none.
func (d Dir) Functions() ([]Function, error) {
	entries, err := os.ReadDir(d.join("bus", "pci", "devices"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var functions []Function
	for _, entry := range entries {
		if f, ok := readFunction(d.join("bus", "pci", "devices", entry.Name())); ok {
			functions = append(functions, f)
		}
	}
	slices.SortFunc(functions, func(a, b Function) int { return cmp.Compare(a.Address, b.Address) })
	return functions, nil
}

// Function returns the function at an address, if there is one.
func (d Dir) Function(a Address) (Function, bool) {
	return readFunction(d.join("bus", "pci", "devices", a.String()))
}

// readFunction follows a link to a function's folder under devices/.
func readFunction(link string) (Function, bool) {
	dir, err := filepath.EvalSymlinks(link)
	if err != nil {
		return Function{}, false
	}
	address, err := ParseAddress(filepath.Base(dir))
	if err != nil {
		return Function{}, false
	}
	hex := func(name string) uint64 {
		value, _ := strconv.ParseUint(readLine(filepath.Join(dir, name)), 0, 32) // 0 if it is missing
		return value
	}
	f := Function{
		Address: address, Upstream: upstream(filepath.Dir(dir)), NUMANode: numaNode(dir), Driver: driver(dir),
		Vendor: uint16(hex("vendor")), Device: uint16(hex("device")), Class: uint16(hex("class") >> 8),
	}
	return f, true
}

// upstream returns the root buses and bridges at the end of a path. A platform's own
// folders may come before them, and a bridge may have a root bus below it.
func upstream(parent string) []string {
	elements := strings.Split(filepath.ToSlash(parent), "/")
	start := len(elements)
	for start > 0 && (isBridge(elements[start-1]) || rootBusSyntax.MatchString(elements[start-1])) {
		start--
	}
	return elements[start:]
}

func isBridge(element string) bool { return addressSyntax.MatchString(element) }

func numaNode(dir string) int {
	node, err := strconv.Atoi(readLine(filepath.Join(dir, "numa_node")))
	if err != nil {
		return -1
	}
	return node
}

func driver(dir string) string {
	target, err := os.Readlink(filepath.Join(dir, "driver"))
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}
