//go:build linux && cgo

package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
)

// attributes has a step for each field, so that one known difference hides no other.
func (d *device) attributes() {
	var attr verbs.DeviceAttrEx
	var port verbs.PortAttr
	check(verbs.QueryDeviceEx(d.ctx, nil, &attr))
	check(verbs.QueryPort(d.ctx, 1, &port))
	efa := d.attr
	efa.DeviceCaps = 0
	for _, v := range []reflect.Value{reflect.ValueOf(attr), reflect.ValueOf(port), reflect.ValueOf(efa)} {
		eachField(v, v.Type().Name(), func(name, value string) { d.note(value, "%s", name) })
	}
	for bit := verbs.EFADeviceCaps(1); bit != 0; bit <<= 1 {
		if d.can(bit) {
			d.note("yes", "can %v", bit)
		}
	}
	d.note(fmt.Sprintf("%x", *d.gid.Raw()), "GID")
	d.note(fmt.Sprintf("%x", must(verbs.GetDeviceGUID(d.ctx.Device))), "GUID")
	d.note(fmt.Sprint(d.ctx.Device.NodeType, d.ctx.Device.TransportType), "node and transport")
	d.note(fmt.Sprint(d.ctx.NumCompVectors > 0), "has completion vectors") // the driver makes at most one for each CPU
}

func (d *device) sysfsPath(name string) string {
	return filepath.Join(unix.ByteSliceToString(d.ctx.Device.IBDevPath[:]), name)
}

func (d *device) sysfsFile(name string) string {
	text, err := os.ReadFile(d.sysfsPath(name))
	if err != nil {
		return outcome(err)
	}
	return strings.TrimSpace(string(text))
}

func (d *device) sysfs() {
	for _, name := range []string{
		"node_type", "node_guid", "device/vendor", "device/device", "device/class", "device/driver/module/version",
		"ports/1/gids/0", "ports/1/pkeys/0", "ports/1/state", "ports/1/phys_state", "ports/1/link_layer", "ports/1/rate",
	} {
		d.note(d.sysfsFile(name), "sysfs %s", name)
	}
	d.note(filepath.Base(must(os.Readlink(d.sysfsPath("device/driver")))), "sysfs driver")
	var names []string
	for _, entry := range must(os.ReadDir(d.sysfsPath("hw_counters"))) {
		names = append(names, entry.Name())
	}
	d.note(strings.Join(names, " "), "sysfs hw_counters")
}

func (d *device) queries() {
	for _, port := range []uint8{0, 1, 2} {
		d.call(verbs.QueryPort(d.ctx, port, new(verbs.PortAttr)), "query port %d", port)
		for _, index := range []int32{0, 1} {
			var pkey uint16
			var entry verbs.GIDEntry
			d.call(verbs.QueryGID(d.ctx, port, index, new(verbs.GID)), "query GID %d of port %d", index, port)
			err := verbs.QueryGIDEx(d.ctx, uint32(port), uint32(index), &entry, 0)
			d.note(fmt.Sprint(outcome(err), " ", entry.GID == d.gid, entry.GIDIndex, entry.PortNum, int(entry.GIDType), entry.NdevIfindex), "query GID entry %d of port %d", index, port)
			d.note(fmt.Sprint(verbs.QueryPKey(d.ctx, port, index, &pkey) == nil, pkey), "query pkey %d of port %d", index, port)
		}
	}
	n, err := verbs.QueryGIDTable(d.ctx, &make([]verbs.GIDEntry, 4)[0], 4, 0)
	d.note(fmt.Sprint(outcome(err), " ", n), "query the GID table")
}
