//go:build linux

package model

import (
	"math"
	"os"
	"syscall"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

// userCounter works on the card's counter directly: the admin commands for
// counters are in no driver that package pci serves.
type userCounter struct {
	counter
	dmabufs [2]*os.File
}

const (
	counterSize   = 8
	allCounterOps = 1<<abi.NumCounterOps - 1
)

func (c *command) counterCaps() error {
	if !c.dev.Counters {
		return syscall.EOPNOTSUPP
	}
	c.Out(abi.AttrCapsMaxCounters, uint32(maxCounters))
	c.Out(abi.AttrCapsMaxValue, uint64(math.MaxUint64))
	c.Out(abi.AttrCapsOps, uint32(allCounterOps))
	return nil
}

func (c *command) createCounter() (err error) {
	if !c.dev.Counters {
		return syscall.EOPNOTSUPP
	}
	k := new(userCounter)
	if k.num, err = c.dev.counters.add(&k.counter, maxCounters); err != nil {
		return err
	}
	for i := range k.places {
		if k.places[i], k.dmabufs[i], err = c.counterPlace(abi.AttrCounterBuffers + abi.Attr(i)); err != nil {
			_ = k.destroy(c.context) // nothing uses it yet
			return err
		}
	}
	k.set(0, 0)
	k.set(1, 0)
	c.notef(" %d", k.num)
	c.SetHandle(abi.AttrCounterHandle, c.add(k))
	return nil
}

func (c *command) counterPlace(id abi.Attr) (window, *os.File, error) {
	var buf abi.Buffer
	c.In(id, &buf)
	switch {
	case c.Err() != nil, buf.Flags != 0, buf.Length != counterSize, buf.Addr%counterSize != 0, buf.Type > abi.BufferAddress:
		return window{}, nil, syscall.EINVAL
	case buf.Type == abi.BufferDMABuf:
		file, err := c.dmabuf(buf.FD, buf.Addr, buf.Length)
		return window{mem: file, base: buf.Addr}, file, err
	}
	if _, mapped := c.client.proc.Mapped(buf.Addr, buf.Length, true); !mapped {
		return window{}, nil, syscall.EFAULT
	}
	return window{mem: c.client.proc, base: buf.Addr}, nil, nil
}

func (c *command) destroyCounter() error {
	_, err := destroy[*userCounter](c, uint32(c.Value(abi.AttrCounterHandle)))
	return err
}

func (c *command) modifyCounter() error {
	entry, op, value := c.Value(abi.AttrCounterEntry), c.Value(abi.AttrCounterOp), c.Value(abi.AttrCounterValue)
	k, err := find[*userCounter](c, uint32(c.Value(abi.AttrCounterHandle)))
	if err != nil || entry >= uint64(len(k.values)) || op > abi.CounterAdd {
		return syscall.EINVAL
	}
	k.set(int(entry), value+when(op == abi.CounterAdd, k.values[entry]))
	return nil
}

func (c *command) attachCounter() error {
	ops := c.Value(abi.AttrAttachOps)
	k, noCounter := find[*userCounter](c, uint32(c.Value(abi.AttrAttachCounter)))
	user, noQP := find[*userQP](c, uint32(c.Value(abi.AttrAttachQP)))
	if noCounter != nil || noQP != nil || ops == 0 || user.state != verbs.QPStateReset && user.state != verbs.QPStateInit {
		return syscall.EINVAL
	}
	if ops > allCounterOps {
		return syscall.EOPNOTSUPP
	}
	q := c.dev.qp(uint16(user.num))
	attached := q.counters
	var added users
	for op := range attached {
		if ops>>op&1 == 0 {
			continue
		}
		if attached[op] != nil {
			return syscall.EBUSY
		}
		attached[op] = &k.counter
		added++
	}
	q.counters = attached
	k.users += added
	return nil
}

func (k *userCounter) destroy(ctx *context) error {
	if k.users > 0 {
		return syscall.EBUSY
	}
	ctx.dev.counters[k.num] = nil
	k.dmabufs[0].Close()
	k.dmabufs[1].Close()
	return nil
}

func (k *userCounter) describe() spec.Object {
	return spec.Object{Kind: spec.KindCounter, Num: uint32(k.num)}
}
