//go:build linux && cgo

package conformance

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
)

// The series uses package verbs, which checks nothing, so that each refusal comes
// from the libraries, the kernel or the card. It panics if it cannot go on.

const (
	separator = " => "
	lastStep  = "end"

	page      = 4096
	lockLimit = 64 * page
	qkey      = 0x1234
)

func runSeries() {
	devices := openDevices()
	dropPrivileges()
	for _, d := range devices {
		d.attributes()
		d.sysfs()
		d.accessFlags()
		d.createEachCQ()
		d.createEachQP()
		d.traffic()
	}
	// What follows does not depend on the profile.
	d, other := devices[1], devices[2]
	d.queries()
	d.memory()
	d.dmabufs()
	d.addressHandles(other)
	d.stateMachine()
	d.modifyAttributes()
	d.lifetimes()
	d.unsupportedVerbs()
	d.events(other)
	d.exhaustion()
	fmt.Println(lastStep + separator + "ok")
}

// dropPrivileges makes the results the same for root as for any user.
func dropPrivileges() {
	check(unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: lockLimit, Max: lockLimit}))
	var none [2]unix.CapUserData
	check(unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func errOf[T any](_ T, err error) error { return err }

// sorted keeps the transcript in one order.
func sorted[V any](m map[string]V) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}

func sizeOf[T any](v *T) uint32 { return uint32(unsafe.Sizeof(*v)) }

// device is an open card, with a PD and a CQ.
type device struct {
	name string // of its profile
	ctx  *verbs.Context
	pd   *verbs.PD
	cq   *verbs.CQ
	gid  verbs.GID
	attr verbs.EFADeviceAttr
}

func openDevices() (devices []*device) {
	var n int32
	list := must(verbs.GetDeviceList(&n))
	for _, raw := range unsafe.Slice(list, n) {
		d := &device{ctx: must(verbs.OpenDevice(raw))}
		d.pd = must(verbs.AllocPD(d.ctx))
		d.cq = must(verbs.CreateCQ(d.ctx, 256, nil, nil, 0))
		check(verbs.QueryGID(d.ctx, 1, 0, &d.gid))
		check(verbs.EFAQueryDevice(d.ctx, &d.attr, sizeOf(&d.attr)))
		devices = append(devices, d)
	}
	if len(devices) != len(cards) {
		fmt.Fprintln(os.Stderr, "the series needs these cards, and no other RDMA device:", strings.Join(cards, ","))
		os.Exit(1)
	}
	slices.SortFunc(devices, func(a, b *device) int { return bytes.Compare(a.gid.Raw()[:], b.gid.Raw()[:]) })
	for i, d := range devices {
		d.name = cards[i]
	}
	return devices
}

// note writes one step of the transcript.
func (d *device) note(result string, step string, args ...any) {
	fmt.Println(d.name + " " + fmt.Sprintf(step, args...) + separator + result)
}

// call notes the outcome of a call.
func (d *device) call(err error, step string, args ...any) { d.note(outcome(err), step, args...) }

func outcome(err error) string {
	if err == nil {
		return "ok"
	}
	if errors.Is(err, syscall.EOPNOTSUPP) {
		return "EOPNOTSUPP" // which has two names
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return cmp.Or(unix.ErrnoName(errno), fmt.Sprint("errno ", int(errno)))
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return "not in this release"
	}
	return "failed"
}

// made returns the outcome of a call that makes an object, which it destroys.
func made[T any](destroy func(*T) error) func(*T, error) error {
	return func(object *T, err error) error {
		if err == nil {
			check(destroy(object))
		}
		return err
	}
}

var (
	madeMR = made(verbs.DeregMR)
	madeAH = made(verbs.DestroyAH)
	madeCQ = made(verbs.DestroyCQ)
	madeQP = made(verbs.DestroyQP)
)

// eachField visits the numbers in a struct that are not zero.
func eachField(v reflect.Value, name string, visit func(name, value string)) {
	switch {
	case v.IsZero(), v.Kind() == reflect.Pointer, v.Kind() == reflect.UnsafePointer:
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			eachField(value, strings.TrimPrefix(name+"."+field.Name, "."), visit)
		}
	case v.CanInt():
		visit(name, fmt.Sprint(v.Int()))
	case v.CanUint():
		visit(name, fmt.Sprint(v.Uint()))
	default:
		visit(name, strings.TrimRight(fmt.Sprintf("%x", v), "0")) // an array of bytes
	}
}

// fields describes a call's outcome, or if it succeeded the struct that it filled.
func fields[T any](err error, filled *T) string {
	if err != nil {
		return outcome(err)
	}
	list := []string{"ok"}
	eachField(reflect.ValueOf(*filled), "", func(name, value string) { list = append(list, name+"="+value) })
	return strings.Join(list, " ")
}

func mapped(fd, size, prot, flags int) []byte {
	if fd < 0 {
		flags |= unix.MAP_ANON
	}
	return must(unix.Mmap(fd, 0, size, prot, flags))
}

func anonymous(size int) []byte {
	return mapped(-1, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE)
}

func addressOf(mem []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(mem))) }

func (d *device) can(what verbs.EFADeviceCaps) bool { return d.attr.DeviceCaps&what != 0 }
