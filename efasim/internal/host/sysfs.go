//go:build linux

package host

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/efa-go/verbs/efasim/internal/model"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

const (
	deviceClass = "class/infiniband"
	verbsClass  = "class/infiniband_verbs"
	deviceFiles = "dev/infiniband" // beside the sysfs tree; the shim looks there

	nodePrefix = "uverbs"
	coreABI    = "6"
	nullDevice = "1:3"
	oldestPart = 0xefa0 // the only id that every release of libefa matches
)

// pciID is what a PCI function says that it is.
type pciID struct{ vendor, device, class uint32 }

const networkClass = 0x020000

var (
	bridgeID   = pciID{model.VendorID, 0x0200, 0x060400}
	gpuID      = pciID{0x10de, 0x2330, 0x030200}
	otherNICID = pciID{0x1af4, 0x1041, networkClass} // virtio's, which no provider matches
)

// tree writes files under a folder, and keeps the errors.
type tree struct {
	root      string
	functions map[string]bool // written so far
	err       error
}

func (t *tree) dir(name string) string {
	name = filepath.Join(t.root, name)
	t.err = errors.Join(t.err, os.MkdirAll(name, 0o700))
	return name
}

func (t *tree) files(dir string, files map[string]string) {
	dir = t.dir(dir)
	for name, text := range files {
		t.err = errors.Join(t.err, os.WriteFile(filepath.Join(dir, name), []byte(text+"\n"), 0o400))
	}
}

// link makes a relative link that ends in its target's name, as the kernel does.
func (t *tree) link(name, target string) {
	up, err := filepath.Rel(path.Dir(name), path.Dir(target))
	t.err = errors.Join(t.err, err, os.Symlink(up+"/"+path.Base(target), filepath.Join(t.dir(path.Dir(name)), path.Base(name))))
}

// writeSysfs builds the tree in which libibverbs finds the devices, and their device files.
// It returns the device behind each of those.
func writeSysfs(cfg spec.Config) (nodes []int, err error) {
	t := &tree{root: filepath.Join(cfg.Dir, spec.SysfsDir), functions: map[string]bool{}}
	t.dir("bus/pci/drivers/efa")
	t.dir(deviceClass)
	t.files(verbsClass, map[string]string{"abi_version": coreABI})
	var driven []int // the devices that have a driver
	for i := range cfg.Devices {
		t.device(i, &cfg.Devices[i])
		if !cfg.Devices[i].NoDriver {
			t.dir(fmt.Sprintf("%s/%s%d", verbsClass, nodePrefix, len(driven)))
			driven = append(driven, i)
		}
	}
	for _, place := range cfg.GPUs {
		t.function(place, gpuID, gpuID.device)
	}
	// libibverbs lists devices in the folder's own order, so name them in it.
	dir, err := os.Open(filepath.Join(t.root, verbsClass))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	nodes = make([]int, len(driven))
	files := t.dir("../" + deviceFiles)
	for _, name := range names {
		node, notNode := strconv.Atoi(strings.TrimPrefix(name, nodePrefix))
		if notNode != nil {
			continue
		}
		device := driven[0]
		driven = driven[1:]
		profile := &cfg.Devices[device]
		t.files(verbsClass+"/"+name, map[string]string{"ibdev": profile.DeviceName(device), "dev": nullDevice, "abi_version": driverABI(profile)})
		t.link(verbsClass+"/"+name+"/device", "devices/"+profile.Place.Path)
		if !profile.Inaccessible {
			err = errors.Join(err, os.Symlink(os.DevNull, filepath.Join(files, name)))
		}
		nodes[node] = device
	}
	return nodes, errors.Join(err, t.err)
}

func driverABI(profile *spec.Profile) string {
	if profile.NotEFA {
		return "2"
	}
	return "1"
}

// function writes a PCI function and the bridges above it, and returns its folder. Providers
// match it by the device id in its modalias.
func (t *tree) function(place spec.PCIPlace, id pciID, matchedAs uint32) string {
	dir := "devices/" + place.Path
	if above := path.Dir(place.Path); strings.Contains(above, "/") && !t.functions[above] {
		t.function(spec.PCIPlace{Path: above, NUMANode: place.NUMANode}, bridgeID, bridgeID.device)
	}
	t.functions[place.Path] = true
	t.files(dir, map[string]string{
		"modalias": fmt.Sprintf("pci:v%08Xd%08Xsv%08Xsd%08Xbc%02Xsc%02Xi00",
			id.vendor, matchedAs, id.vendor, id.device, id.class>>16, id.class>>8&0xff),
		"vendor":    fmt.Sprintf("%#04x", id.vendor),
		"device":    fmt.Sprintf("%#04x", id.device),
		"class":     fmt.Sprintf("%#06x", id.class),
		"numa_node": strconv.Itoa(place.NUMANode),
	})
	t.link("bus/pci/devices/"+path.Base(dir), dir)
	return dir
}

func (t *tree) device(i int, profile *spec.Profile) {
	id, matchedAs, nodeType := pciID{model.VendorID, uint32(profile.PartID), networkClass}, uint32(oldestPart), "7: unspecified"
	if profile.NotEFA {
		id, matchedAs, nodeType = otherNICID, otherNICID.device, "1: CA"
	}
	function := t.function(profile.Place, id, matchedAs)
	if profile.NoDriver {
		return
	}
	gid, dir := model.GID(i), function+"/infiniband/"+profile.DeviceName(i)
	t.files(dir, map[string]string{"node_type": nodeType, "node_guid": colonHex(gid[8:])})
	t.files(dir+"/ports/1/gids", map[string]string{"0": colonHex(gid[:])})
	t.files(dir+"/ports/1/pkeys", map[string]string{"0": "0xffff"})
	t.link(dir+"/device", function)
	t.link(deviceClass+"/"+path.Base(dir), dir)
	if profile.NotEFA {
		return
	}
	t.files(dir+"/ports/1", map[string]string{
		"state": "4: ACTIVE", "phys_state": "5: LinkUp", "link_layer": "Unknown", "rate": model.RateText(profile.LinkGbps),
	})
	t.link(function+"/driver", "bus/pci/drivers/efa")
	for _, counters := range []string{deviceCounters, portCounters} {
		t.files(dir+"/"+counters, map[string]string{"lifespan": strconv.FormatInt(counterLifespan.Milliseconds(), 10)})
	}
}

func colonHex(raw []byte) string {
	if len(raw) == 2 {
		return fmt.Sprintf("%x", raw)
	}
	return colonHex(raw[:2]) + ":" + colonHex(raw[2:])
}
