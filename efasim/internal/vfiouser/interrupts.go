//go:build linux

package vfiouser

import "golang.org/x/sys/unix"

// Vector is the number of an MSI-X vector.
type Vector uint8

// Interrupts are the guest's MSI-X vectors. The client does the masking.
type Interrupts struct {
	vectors [1 << 8]struct {
		eventFD            int
		connected, pending bool
	}
}

// Interrupt raises a vector: at once, or else when the client connects it.
func (in *Interrupts) Interrupt(vector Vector) {
	v := &in.vectors[vector]
	v.pending = !v.connected
	if v.connected {
		_, _ = unix.Write(v.eventFD, []byte{1, 7: 0}) // fails only if it is raised already
	}
}

// Connect gives a vector an eventfd, which it closes when done.
func (in *Interrupts) Connect(vector Vector, eventFD int) {
	_ = unix.SetNonblock(eventFD, true) // fails only if writes would too
	v := &in.vectors[vector]
	v.eventFD = eventFD
	v.connected = true
	if v.pending {
		in.Interrupt(vector)
	}
}

func (in *Interrupts) disconnect(vector Vector) {
	if v := &in.vectors[vector]; v.connected {
		v.connected = false
		unix.Close(v.eventFD)
	}
}

func (in *Interrupts) release() {
	for vector := range in.vectors {
		in.disconnect(Vector(vector))
	}
}
