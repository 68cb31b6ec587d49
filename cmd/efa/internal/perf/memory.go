package perf

import (
	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
)

// memory is a test buffer. It starts as zeros and shares no page with other data, so
// a peer can learn nothing from it.
type memory interface {
	load(offset int, dst []byte) error
	store(offset int, src []byte) error
}

type hostMemory []byte

func (e *endpoint) allocateOnHost(length int, access efa.AccessFlags) error {
	buf, err := helpers.Alloc(e.qp.PD(), length, access)
	if err != nil {
		return err
	}
	e.mr = buf.MR()
	e.mem = hostMemory(buf.Bytes())
	e.opened = append(e.opened, buf)
	return nil
}

func (m hostMemory) load(offset int, dst []byte) error {
	copy(dst, m[offset:])
	return nil
}

func (m hostMemory) store(offset int, src []byte) error {
	copy(m[offset:], src)
	return nil
}

type gpuMemory struct{ *cuda.Memory }

func (e *endpoint) allocateOnGPU(gpu, length int, access efa.AccessFlags) error {
	buf, err := cuda.Alloc(gpu, length)
	if err != nil {
		return err
	}
	e.mem = gpuMemory{buf}
	e.opened = append(e.opened, buf)
	if e.mr, err = cuda.Register(e.qp.PD(), buf, access); err != nil {
		return err
	}
	e.opened = append(e.opened, e.mr)
	return nil
}

func (m gpuMemory) load(offset int, dst []byte) error {
	part, err := cuda.Slice(m.Memory, offset, len(dst))
	if err != nil {
		return err
	}
	if err := cuda.FlushWrites(part, cuda.FlushOwner); err != nil {
		return err
	}
	return cuda.CopyFromGPU(dst, part)
}

func (m gpuMemory) store(offset int, src []byte) error {
	part, err := cuda.Slice(m.Memory, offset, len(src))
	if err != nil {
		return err
	}
	return cuda.CopyToGPU(part, src)
}
