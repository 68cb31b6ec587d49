//go:build linux

package model

import (
	"encoding/binary"
	"math"
	"syscall"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/abi"
)

const (
	counterSize   = 8
	allCounterOps = 1<<abi.NumCounterOps - 1
)

// counter counts successes in its first value and errors in its second.
type counter struct {
	users
	dev    *device
	num    uint16
	values [2]uint64
	places [2]window
}

func (k *counter) set(i int, value uint64) {
	k.values[i] = value
	_ = k.places[i].write(binary.LittleEndian.AppendUint64(nil, value), 0) // there is nobody to tell
}

// count does nothing on a nil counter.
func (k *counter) count(failed bool) {
	if i := when(failed, 1); k != nil {
		k.set(i, k.values[i]+1)
	}
}

func (k *counter) free() {
	k.dev.counters[k.num] = nil
	k.places[0].close()
	k.places[1].close()
}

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
	k := &counter{dev: c.dev}
	if k.num, err = c.dev.counters.add(k, maxCounters); err != nil {
		return err
	}
	for i := range k.places {
		if k.places[i], err = c.counterPlace(abi.AttrCounterBuffers + abi.Attr(i)); err != nil {
			k.free()
			return err
		}
	}
	k.set(0, 0)
	k.set(1, 0)
	c.notef(" %d", k.num)
	c.SetHandle(abi.AttrCounterHandle, c.add(k))
	return nil
}

func (c *command) counterPlace(id abi.Attr) (window, error) {
	var buf abi.Buffer
	c.In(id, &buf)
	switch {
	case c.Err() != nil, buf.Flags != 0, buf.Length != counterSize, buf.Addr%counterSize != 0, buf.Type > abi.BufferAddress:
		return window{}, syscall.EINVAL
	case buf.Type == abi.BufferDMABuf:
		return c.dmabuf(buf.FD, buf.Addr, buf.Length)
	case !c.client.proc.Mapped(buf.Addr, buf.Length, true):
		return window{}, syscall.EFAULT
	}
	return window{mem: c.client.proc, base: buf.Addr}, nil
}

func (c *command) destroyCounter() error {
	_, err := destroy[*counter](c, uint32(c.Value(abi.AttrCounterHandle)))
	return err
}

func (c *command) modifyCounter() error {
	entry, op, value := c.Value(abi.AttrCounterEntry), c.Value(abi.AttrCounterOp), c.Value(abi.AttrCounterValue)
	k, err := find[*counter](c, uint32(c.Value(abi.AttrCounterHandle)))
	if err != nil || entry >= uint64(len(k.values)) || op > abi.CounterAdd {
		return syscall.EINVAL
	}
	k.set(int(entry), value+when(op == abi.CounterAdd, k.values[entry]))
	return nil
}

func (c *command) attachCounter() error {
	ops := c.Value(abi.AttrAttachOps)
	k, noCounter := find[*counter](c, uint32(c.Value(abi.AttrAttachCounter)))
	q, noQP := find[*qp](c, uint32(c.Value(abi.AttrAttachQP)))
	if noCounter != nil || noQP != nil || ops == 0 || q.state != verbs.QPStateReset && q.state != verbs.QPStateInit {
		return syscall.EINVAL
	}
	if ops > allCounterOps {
		return syscall.EOPNOTSUPP
	}
	attached := q.counters
	var added users
	for op := range attached {
		if ops>>op&1 == 0 {
			continue
		}
		if attached[op] != nil {
			return syscall.EBUSY
		}
		attached[op] = k
		added++
	}
	q.counters = attached
	k.users += added
	return nil
}
