//go:build linux

package model

import "github.com/efa-go/verbs/efasim/internal/ring"

// keysPerSlot is how many MRs a slot of the card's table holds before a key comes back.
const keysPerSlot = 16

// keySlot is a place in the card's table of MRs.
type keySlot struct{ index, generation uint32 }

// keySlots hands out the slot that was freed last, so that keys come back as soon as they can.
type keySlots struct {
	free []keySlot
	made uint32
}

func (s *keySlots) take() keySlot {
	if len(s.free) == 0 {
		s.free = append(s.free, keySlot{index: s.made})
		s.made++
	}
	last := len(s.free) - 1
	slot := s.free[last]
	s.free = s.free[:last]
	return slot
}

func (s *keySlots) release(slot keySlot) {
	slot.generation = (slot.generation + 1) % keysPerSlot
	s.free = append(s.free, slot)
}

// key is the key of the MR in a slot. It is never 0, and is scrambled, so that neither a
// neighbouring number nor another device's key is likely to be valid here.
func (d *device) key(slot keySlot) uint32 {
	const odd = 0x9e3779 // so that no two serial numbers share a key
	serial := 1 + uint32(d.index)<<18 + slot.index*keysPerSlot + slot.generation
	return serial * odd & ring.KeyMask
}
