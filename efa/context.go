package efa

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/efa-go/verbs"
)

// Context is an open device (struct ibv_context).
type Context struct {
	res    resource
	raw    *verbs.Context
	device Device
	events *eventFile
	lost   atomic.Bool // see unlessLost

	// What the device said of itself when it was opened.
	isEFA      bool
	attr       DeviceAttr
	efa        EFADeviceAttr
	maxMessage int
	gids       int
	vectors    int

	// numbering is held while a QP is made or destroyed, so that no QP gets the
	// number of one whose completions are still in a CQ.
	numbering sync.Mutex
	// addressing does the same for AHs. It too comes before a CQ's lock.
	addressing sync.Mutex

	// Events name their object by its raw pointer.
	qps registry[verbs.QP, QP]
	cqs registry[verbs.CQ, CQ]
}

// deviceFiles is the folder in which libibverbs opens a device.
var deviceFiles = "/dev/infiniband"

// onlyPort is the one port of an EFA device.
const onlyPort = 1

func openDevice(d Device, raw *verbs.Device) (*Context, error) {
	c := &Context{device: d}
	err := c.res.create(opOpen, "device", []*resource{&process}, func() (err error) {
		c.raw, err = verbs.OpenDevice(raw)
		if err != nil {
			return whyNotOpened(raw, err)
		}
		err = c.queryAttrs()
		if err == nil {
			c.events, err = newEventFile(c.raw.AsyncFD)
		}
		if err != nil {
			_ = verbs.CloseDevice(c.raw) // the first error says more
		}
		return err
	})
	if err != nil {
		if refusal, ok := errors.AsType[*Error](err); ok {
			refusal.Op += " " + d.Name
		}
		return nil, err
	}
	return c, nil
}

// whyNotOpened returns the permission error if the device file is forbidden, and otherwise err.
// libibverbs tries /dev/char after /dev/infiniband, and reports only the second errno.
func whyNotOpened(raw *verbs.Device, err error) error {
	file, direct := os.OpenFile(filepath.Join(deviceFiles, raw.DevNameString()), os.O_RDWR, 0)
	if errors.Is(direct, fs.ErrPermission) {
		return errors.Unwrap(direct)
	}
	_ = file.Close() // it may be nil
	return err
}

func (c *Context) queryAttrs() (err error) {
	c.vectors = int(c.raw.NumCompVectors)
	c.attr, err = queryDevice(c.raw)
	if err != nil {
		return err
	}
	c.efa, err = queryEFADevice(c.raw)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	if err != nil {
		return err
	}
	port, err := queryPort(c.raw, onlyPort)
	c.isEFA = true
	c.maxMessage = port.MaxMsgSize
	c.gids = port.GIDTableLen
	return err
}

// Name returns the device's name.
func (c *Context) Name() string { return orClosed(c).device.Name }

// Device returns the device that c was opened from.
func (c *Context) Device() Device { return orClosed(c).device }

// IsEFA reports whether the device is EFA. Another kind can be queried, but gets
// no CQs, QPs or AHs from this package.
func (c *Context) IsEFA() bool { return orClosed(c).isEFA }

// NumCompVectors returns how many interrupt vectors CQConfig.Vector may choose from.
func (c *Context) NumCompVectors() int { return orClosed(c).vectors }

// Control runs f on the raw context, and holds off Close meanwhile.
func (c *Context) Control(f func(*verbs.Context) error) error {
	c = orClosed(c)
	return control(&c.res, c.raw, f)
}

// Close closes the device (ibv_close_device), once all that was made from it is
// closed.
func (c *Context) Close() error {
	c = orClosed(c)
	return c.res.close(func() error {
		c.events.close()
		// libibverbs frees the context whatever it answers, so this cannot be tried again.
		_ = verbs.CloseDevice(c.raw)
		return nil
	})
}

// unlessLost passes on the error of a destroy verb, unless the device is lost: removed (EIO),
// or no longer answering commands (ETIME, and then ENODEV). No later try could succeed, so the
// object counts as closed. libibverbs keeps its memory for it, and the kernel of a device that
// does not answer keeps the object, so that its parents then give EBUSY.
func (c *Context) unlessLost(err error) error {
	switch {
	case errors.Is(err, syscall.EIO) || errors.Is(err, syscall.ETIME) || errors.Is(err, syscall.ENODEV):
		c.lost.Store(true)
	case !errors.Is(err, syscall.EBUSY) || !c.lost.Load():
		return err
	}
	return nil
}

// owns returns an error if owner, the Context that an object was made on, is not c.
// A nil or zero object has no owner, and is refused as closed when it is used.
func (c *Context) owns(op, what string, owner *Context) error {
	if owner != nil && c != nil && owner != c {
		return invalid(op, "%s was made on another Context, of device %s; make it on this one", what, owner.Name())
	}
	return nil
}

// registry maps libibverbs' objects to this package's.
type registry[Raw, Object any] struct{ objects sync.Map }

func (r *registry[Raw, Object]) add(raw *Raw, object *Object) { r.objects.Store(raw, object) }
func (r *registry[Raw, Object]) remove(raw *Raw)              { r.objects.Delete(raw) }

func (r *registry[Raw, Object]) find(raw *Raw) *Object {
	value, _ := r.objects.Load(raw)
	object, _ := value.(*Object)
	return object
}

func (r *registry[Raw, Object]) all(yield func(*Object) bool) {
	r.objects.Range(func(_, value any) bool { return yield(value.(*Object)) })
}
