package efasim

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/efa-go/verbs/efasim/internal/spec"
)

// Limits on the PCI tree.
const (
	maxGPUs     = 64
	maxNUMANode = 1023
)

// PCIPlace is where sysfs shows a PCI function. The zero value is a free place on one flat
// bus, on NUMA node 0.
type PCIPlace struct {
	// Path goes from a root bus through up to 16 bridges to the function, as under
	// /sys/devices: "pci0000:44/0000:44:00.0/0000:4f:00.0". The emulator adds the bridges.
	Path string

	// NUMANode is -1 for none.
	NUMANode int
}

var pciPath = regexp.MustCompile(`^pci[0-9a-f]{4,8}:[0-9a-f]{2}(/[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]){1,17}$`)

// place checks the places of the devices and the GPUs, and puts them in cfg.
func (c Config) place(cfg *spec.Config) (err error) {
	if len(c.GPUs) > maxGPUs {
		return fmt.Errorf("%d GPUs: a fabric has %d at most", len(c.GPUs), maxGPUs)
	}
	tree := pciTree{}
	for i, p := range c.Devices {
		if cfg.Devices[i].Place, err = tree.add(p.Place, 0x10+i); err != nil {
			return fmt.Errorf("device %s: %w", cfg.Devices[i].DeviceName(i), err)
		}
	}
	cfg.GPUs = make([]spec.PCIPlace, len(c.GPUs))
	for i, p := range c.GPUs {
		if cfg.GPUs[i], err = tree.add(p, 0x10+MaxDevices+i); err != nil {
			return fmt.Errorf("GPU %d: %w", i, err)
		}
	}
	return nil
}

// pciTree holds the functions placed so far, by address.
type pciTree map[string]pciFunction

type pciFunction struct {
	path   string
	bridge bool
}

// add places a function, on flatBus if it has no path.
func (t pciTree) add(p PCIPlace, flatBus int) (spec.PCIPlace, error) {
	p.Path = strings.ToLower(strings.TrimSpace(p.Path))
	if p.Path == "" {
		p.Path = fmt.Sprintf("pci0000:00/0000:%02x:00.0", flatBus)
	}
	if !pciPath.MatchString(p.Path) {
		return spec.PCIPlace{}, fmt.Errorf("the path %.80q is not like pci0000:44/0000:44:00.0/0000:4f:00.0", p.Path)
	}
	if p.NUMANode < -1 || p.NUMANode > maxNUMANode {
		return spec.PCIPlace{}, fmt.Errorf("NUMANode is %d, and must be from -1 to %d", p.NUMANode, maxNUMANode)
	}
	for at := p.Path; strings.Contains(at, "/"); at = path.Dir(at) {
		function, address := pciFunction{at, at != p.Path}, path.Base(at)
		if before, taken := t[address]; taken && (before != function || !function.bridge) {
			return spec.PCIPlace{}, fmt.Errorf("the address %s is taken, by %s: give each function its own", address, before.path)
		}
		t[address] = function
	}
	return spec.PCIPlace(p), nil
}

// hostShape describes an instance type whose root buses are all alike. The first half of
// them are on NUMA node 0, and the rest on node 1.
type hostShape struct {
	roots       []int // bus numbers
	cards, GPUs int   // under each root, in that order

	// The rest place the first function under a PCIe switch, and each next one adds 1 to both.
	// With no switch they are 0, and the functions are on the root bus.
	firstBus    int // its bus number, less the root's
	firstBridge int // the device and function number (devfn) of the switch's bridge above it
}

var hostShapes = map[string]hostShape{
	"p4d.24xlarge":  {roots: []int{0x10, 0x20, 0x90, 0xa0}, cards: 1, GPUs: 2},
	"p5.48xlarge":   {roots: []int{0x44, 0x55, 0x66, 0x77, 0x88, 0x99, 0xaa, 0xbb}, cards: 4, GPUs: 1, firstBus: 11, firstBridge: 1 << 3},
	"p5en.48xlarge": {roots: []int{0x44, 0x5d, 0x76, 0x8f}, cards: 4, GPUs: 2, firstBus: 17, firstBridge: 1<<3 | 6},
}

// path is that of the n-th function under a root bus.
func (s *hostShape) path(root, n int) string {
	const firstSlot = 0x1b
	if s.firstBus == 0 {
		return fmt.Sprintf("pci0000:%02x/0000:%02[1]x:%02x.0", root, firstSlot+n)
	}
	devfn := s.firstBridge + n
	return fmt.Sprintf("pci0000:%02x/0000:%02[1]x:00.0/0000:%02x:00.0/0000:%02x:%02x.%d/0000:%02x:00.0",
		root, root+1, root+2, devfn>>3, devfn&7, root+s.firstBus+n)
}

// HostNamed returns the cards and GPUs of a whole instance, in their places on the PCI tree:
// "p4d.24xlarge", "p5.48xlarge" or "p5en.48xlarge". The size may be left out, and letter
// case and surrounding spaces do not matter.
func HostNamed(instanceType string) (Config, error) {
	want := strings.ToLower(strings.TrimSpace(instanceType))
	for name, shape := range hostShapes {
		if name != want && !strings.HasPrefix(name, want+".") {
			continue
		}
		card, err := ProfileNamed(name)
		var cfg Config
		for i, root := range shape.roots {
			for n := range shape.cards + shape.GPUs {
				card.Place = PCIPlace{shape.path(root, n), 2 * i / len(shape.roots)}
				if n < shape.cards {
					cfg.Devices = append(cfg.Devices, card)
				} else {
					cfg.GPUs = append(cfg.GPUs, card.Place)
				}
			}
		}
		return cfg, err
	}
	return Config{}, fmt.Errorf("efasim: no host %.40q: choose one of p4d.24xlarge, p5.48xlarge, p5en.48xlarge", instanceType)
}
