//go:build linux

package model

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/internal/cudasim"
)

// A write to GPU memory passes two stages that a write to host memory does not show. It lingers
// in the card, where nothing sees it. Then it is at the GPU, where every card's reads see it and
// CUDA does not. Only then does it land in the stand-in libcuda's memory.

const (
	defaultGPUHold = 10 * time.Millisecond
	maxGPUWrites   = 4096 // held at once
)

// gpu is a GPU as one process knows it.
type gpu struct{ pid, ordinal int }

// gpuMemory is a GPU's memory as one card reaches it.
type gpuMemory struct {
	backing abi.Memory
	card    *Card
	gpu     gpu
	origin  int64 // the device address of offset 0 in backing
}

// gpuWrite is a write that has not landed.
type gpuWrite struct {
	to     *gpuMemory
	offset int64
	data   []byte
	made   time.Duration
	inCard bool
}

// asGPUMemory returns a file's memory as a GPU's, if its name shows that it is one's.
func (c *Card) asGPUMemory(backing abi.Memory, name string) (*gpuMemory, bool) {
	m := &gpuMemory{backing: backing, card: c, gpu: gpu{pid: c.pid}}
	_, err := fmt.Sscanf(name, cudasim.MemoryName, &m.gpu.ordinal, &m.origin)
	return m, err == nil
}

func (m *gpuMemory) WriteAt(p []byte, offset int64) (int, error) {
	f := m.card.Fabric
	f.gpuWrites = append(f.gpuWrites, &gpuWrite{to: m, offset: offset, data: bytes.Clone(p), made: f.now, inCard: true})
	f.landOldGPUWrites()
	return len(p), nil
}

// ReadAt first pushes the card's writes ahead of it, as a read over PCIe does.
func (m *gpuMemory) ReadAt(p []byte, offset int64) (int, error) {
	m.push()
	n, err := m.backing.ReadAt(p, offset)
	for _, w := range m.card.gpuWrites {
		if w.to.gpu != m.gpu || w.inCard {
			continue
		}
		start := w.to.origin + w.offset - (m.origin + offset) // of the write, within p
		if start < int64(len(p)) && -start < int64(len(w.data)) {
			copy(p[max(start, 0):], w.data[max(-start, 0):])
		}
	}
	return n, err
}

// push moves to the GPU the writes for it that linger in the card.
func (m *gpuMemory) push() {
	for _, w := range m.card.gpuWrites {
		if w.to.card.dev == m.card.dev && w.to.gpu == m.gpu {
			w.inCard = false
		}
	}
}

// pushGPUWrites moves to their GPUs all the writes that linger in a card.
func (f *Fabric) pushGPUWrites(d *device) {
	for _, w := range f.gpuWrites {
		if w.to.card.dev == d {
			w.inCard = false
		}
	}
}

// FlushGPU is CUDA's flush of the process's GPU with that ordinal.
func (c *Client) FlushGPU(ordinal int) {
	c.fabric.tick()
	c.fabric.flushGPU(gpu{c.proc.PID(), ordinal})
}

func (f *Fabric) flushGPU(g gpu) {
	f.gpuWrites = slices.DeleteFunc(f.gpuWrites, func(w *gpuWrite) bool {
		arrived := w.to.gpu == g && !w.inCard
		if arrived {
			w.land()
		}
		return arrived
	})
}

// landOldGPUWrites lands the writes whose hold is over, and those that there is no room for.
func (f *Fabric) landOldGPUWrites() {
	for len(f.gpuWrites) > maxGPUWrites || len(f.gpuWrites) > 0 && f.gpuWrites[0].made+f.gpuHold <= f.now {
		f.gpuWrites[0].land()
		f.gpuWrites[0] = nil
		f.gpuWrites = f.gpuWrites[1:]
	}
}

func (w *gpuWrite) land() {
	_, _ = w.to.backing.WriteAt(w.data, w.offset) // its request has ended, so there is nobody to tell
}
