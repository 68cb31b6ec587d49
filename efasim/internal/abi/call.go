// Package abi is the command interface between libibverbs and the kernel: the
// verbs ioctl, the older commands that travel inside it, and the EFA driver's
// additions to both.
package abi

import (
	"encoding/binary"
	"io"
	"slices"
	"syscall"
)

// Memory is a process's address space, with addresses as offsets.
type Memory interface {
	io.ReaderAt
	io.WriterAt
}

const (
	headerSize = 24
	attrSize   = 16
	dataOffset = 8    // of the data word in an attribute
	inlineMax  = 8    // inputs this short sit in the data word
	maxLength  = 4096 // of a header with its attributes
)

var le = binary.LittleEndian

type attribute struct {
	id     Attr
	length uint16
	data   uint64
	addr   uint64 // of data, in the caller
}

// Call is one verbs ioctl. Its accessors keep their first error for Err, so a
// handler reads every input and then checks once.
type Call struct {
	Method Method
	Driver uint32 // that the caller takes the device to have
	mem    Memory
	attrs  []attribute
	err    error
}

// ReadCall decodes the ioctl whose header is at addr.
func ReadCall(mem Memory, addr uint64) (*Call, error) {
	c := &Call{mem: mem}
	header := c.read(addr, headerSize)
	if c.err != nil {
		return nil, c.err
	}
	length, count := int(le.Uint16(header)), int(le.Uint16(header[6:]))
	if length > maxLength || length != headerSize+count*attrSize {
		return nil, syscall.EINVAL
	}
	if le.Uint64(header[8:]) != 0 || le.Uint32(header[20:]) != 0 {
		return nil, syscall.EPROTONOSUPPORT
	}
	c.Driver = le.Uint32(header[16:])
	c.Method = Method(le.Uint16(header[2:]))<<16 | Method(le.Uint16(header[4:]))
	addr += headerSize
	for raw := range slices.Chunk(c.read(addr, count*attrSize), attrSize) {
		a := attribute{Attr(le.Uint16(raw)), le.Uint16(raw[2:]), le.Uint64(raw[dataOffset:]), addr + dataOffset}
		if c.Has(a.id) {
			c.fail(syscall.EINVAL)
		}
		c.attrs = append(c.attrs, a)
		addr += attrSize
	}
	if c.err != nil {
		return nil, c.err
	}
	return c, nil
}

// Err is the first failure of any accessor.
func (c *Call) Err() error { return c.err }

// Has reports whether the caller gave the attribute.
func (c *Call) Has(id Attr) bool {
	return slices.ContainsFunc(c.attrs, func(a attribute) bool { return a.id == id })
}

// Value returns a required number, object handle or file descriptor.
func (c *Call) Value(id Attr) uint64 {
	a := c.require(id)
	if a.length > inlineMax {
		c.fail(syscall.EINVAL)
	} else if a.length > 0 && a.length < inlineMax {
		return a.data & (1<<(8*a.length) - 1)
	}
	return a.data
}

// Pointer returns the address of a required output buffer.
func (c *Call) Pointer(id Attr) uint64 { return c.require(id).data }

// Len is the length of an attribute's buffer, or 0 if it was not given.
func (c *Call) Len(id Attr) int {
	if !c.Has(id) {
		return 0
	}
	return int(c.require(id).length)
}

// In decodes a required input into the struct that dst points to.
func (c *Call) In(id Attr, dst any) {
	if c.Len(id) < binary.Size(dst) {
		c.fail(syscall.ENOSPC)
	}
	c.decode(c.input(id), dst)
}

// DriverIn decodes the driver's part of a command, of which the first need
// bytes are required. A library may be older than the driver and leave fields
// out, or newer and add some, as long as those are zero.
func (c *Call) DriverIn(dst any, need int) {
	raw := c.input(AttrDriverIn)
	extra := raw[min(len(raw), binary.Size(dst)):]
	if len(raw) < need || slices.ContainsFunc(extra, func(b byte) bool { return b != 0 }) {
		c.fail(syscall.EINVAL)
	}
	c.decode(raw, dst)
}

// Out stores src, a number or a struct, cut or zero-padded to the caller's
// buffer. It does nothing if the caller gave none.
func (c *Call) Out(id Attr, src any) {
	size := c.Len(id)
	if size == 0 {
		return
	}
	raw, err := binary.Append(make([]byte, 0, size), le, src)
	c.fail(err)
	c.write(c.Pointer(id), resize(raw, size))
}

// SetHandle returns a new object's handle.
func (c *Call) SetHandle(id Attr, handle uint32) {
	if a := c.require(id); c.err == nil {
		c.write(a.addr, le.AppendUint64(nil, uint64(handle)))
	}
}

func (c *Call) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *Call) require(id Attr) attribute {
	for _, a := range c.attrs {
		if a.id == id {
			return a
		}
	}
	c.fail(syscall.EINVAL)
	return attribute{}
}

func (c *Call) input(id Attr) []byte {
	size := c.Len(id)
	switch {
	case size == 0:
		return nil
	case size <= inlineMax:
		return le.AppendUint64(nil, c.require(id).data)[:size]
	}
	return c.read(c.Pointer(id), size)
}

func (c *Call) decode(raw []byte, dst any) {
	_, err := binary.Decode(resize(raw, binary.Size(dst)), le, dst)
	c.fail(err)
}

func (c *Call) read(addr uint64, size int) []byte {
	raw := make([]byte, size)
	if n, _ := c.mem.ReadAt(raw, int64(addr)); n < size {
		c.fail(syscall.EFAULT)
	}
	return raw
}

func (c *Call) write(addr uint64, raw []byte) {
	if n, _ := c.mem.WriteAt(raw, int64(addr)); n < len(raw) {
		c.fail(syscall.EFAULT)
	}
}

func resize(raw []byte, size int) []byte {
	return append(raw, make([]byte, max(0, size-len(raw)))...)[:size]
}
