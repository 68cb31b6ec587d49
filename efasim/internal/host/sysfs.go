//go:build linux

package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/efa-go/verbs/efasim/internal/model"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

const (
	nodePrefix      = "uverbs"
	coreABI         = "6"
	driverABI       = "1"
	nullDevice      = "1:3"
	nodeUnspecified = "7: unspecified"
	oldestPart      = 0xefa0 // the only id that every release of libefa matches
)

// tree writes files under a folder, and keeps the errors.
type tree struct {
	root string
	err  error
}

func (t *tree) dir(path string) string {
	path = filepath.Join(t.root, path)
	t.err = errors.Join(t.err, os.MkdirAll(path, 0o700))
	return path
}

func (t *tree) files(dir string, files map[string]string) {
	dir = t.dir(dir)
	for name, text := range files {
		t.err = errors.Join(t.err, os.WriteFile(filepath.Join(dir, name), []byte(text+"\n"), 0o400))
	}
}

func (t *tree) link(path, target string) {
	t.err = errors.Join(t.err, os.Symlink(filepath.Join(t.root, target), filepath.Join(t.root, path)))
}

// writeSysfs builds the tree in which libibverbs finds the devices. It returns
// the device behind each device file.
func writeSysfs(root string, devices []spec.Profile) (nodes []int, err error) {
	const class = "class/infiniband_verbs"
	t := &tree{root: root}
	t.dir("bus/pci/drivers/efa")
	t.files(class, map[string]string{"abi_version": coreABI})
	for i, profile := range devices {
		t.dir(fmt.Sprintf("%s/%s%d", class, nodePrefix, i))
		t.device(i, profile)
	}
	// libibverbs lists devices in the folder's own order, so name them in it.
	dir, err := os.Open(filepath.Join(root, class))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	nodes = make([]int, len(devices))
	device := 0
	for _, name := range names {
		if node, err := strconv.Atoi(strings.TrimPrefix(name, nodePrefix)); err == nil {
			t.files(class+"/"+name, map[string]string{"ibdev": spec.DeviceName(device), "dev": nullDevice, "abi_version": driverABI})
			t.link(class+"/"+name+"/device", pciPath(device))
			nodes[node] = device
			device++
		}
	}
	return nodes, errors.Join(err, t.err)
}

func pciPath(i int) string { return fmt.Sprintf("devices/pci0000:00/0000:%02x:00.0", 0x10+i) }

func (t *tree) device(i int, profile spec.Profile) {
	gid, class := model.GID(i), "class/infiniband/"+spec.DeviceName(i)
	t.files(pciPath(i), map[string]string{
		"modalias":  fmt.Sprintf("pci:v%08Xd%08Xsv%08Xsd%08Xbc02sc00i00", model.VendorID, oldestPart, model.VendorID, profile.PartID),
		"vendor":    fmt.Sprintf("%#04x", model.VendorID),
		"device":    fmt.Sprintf("%#04x", profile.PartID),
		"numa_node": "0",
	})
	t.link(pciPath(i)+"/driver", "bus/pci/drivers/efa")
	t.files(class, map[string]string{"node_type": nodeUnspecified, "node_guid": colonHex(gid[8:])})
	t.link(class+"/device", pciPath(i))
	t.files(class+"/ports/1/gids", map[string]string{"0": colonHex(gid[:])})
	t.files(class+"/ports/1/pkeys", map[string]string{"0": "0xffff"})
}

func colonHex(raw []byte) string {
	if len(raw) == 2 {
		return fmt.Sprintf("%x", raw)
	}
	return colonHex(raw[:2]) + ":" + colonHex(raw[2:])
}
