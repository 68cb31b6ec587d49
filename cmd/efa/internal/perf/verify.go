package perf

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
)

func corrupt(format string, args ...any) error {
	return fmt.Errorf("the data is corrupt: "+format+"; see the kernel's log on both hosts, and report it with the output of efa doctor --json", args...)
}

// checks reports whether the current step's bytes are compared.
func (f *flow) checks() bool { return f.Verify && !f.step.WarmUp }

// isSource reports whether the bytes start at this end.
func (f *flow) isSource() bool { return (f.role == responder) == (f.Op == Read) }

// pattern fills p with the bytes of one message, which are unlike those of any other
// step, flow or slot.
func (f *flow) pattern(p []byte, slot int) {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[0:], f.step.Seed)
	binary.LittleEndian.PutUint64(seed[8:], uint64(f.index))
	binary.LittleEndian.PutUint64(seed[16:], uint64(slot))
	_, _ = rand.NewChaCha8(seed).Read(p) // it never fails
}

func (f *flow) fill() error {
	message := make([]byte, f.step.Size)
	for slot := range f.Depth {
		f.pattern(message, slot)
		if err := f.mem.store(f.offset(slot), message); err != nil {
			return err
		}
	}
	return nil
}

// verify compares what the step brought to this end with what was sent.
func (f *flow) verify() error {
	switch {
	case !f.checks():
		return nil
	case f.echoes() && f.role == requester:
		return f.verifyInPlace(f.echoSlot())
	case f.isSource():
		return nil
	case f.op.isRDMA():
		return f.verifyInPlace(0)
	}
	return f.verifyInAnyOrder()
}

// verifyInPlace expects the step's messages in the slots from first on.
func (f *flow) verifyInPlace(first int) error {
	want, got := make([]byte, f.step.Size), make([]byte, f.step.Size)
	for slot := range f.Depth {
		f.pattern(want, slot)
		if err := f.mem.load(f.offset(first+slot), got); err != nil {
			return err
		}
		if !bytes.Equal(got, want) {
			at := 0
			for got[at] == want[at] {
				at++
			}
			return corrupt("byte %d of a %s of %v is %#02x, and %#02x was sent", at, f.Op, f.step.Size, got[at], want[at])
		}
	}
	return nil
}

// verifyInAnyOrder is for sends, which take the receives in the order of arrival.
func (f *flow) verifyInAnyOrder() error {
	message, key := make([]byte, f.step.Size), maphash.MakeSeed()
	due := make(map[uint64]int, f.Depth)
	for slot := range f.Depth {
		f.pattern(message, slot)
		due[maphash.Bytes(key, message)]++
	}
	for slot := range f.Depth {
		if err := f.mem.load(f.offset(slot), message); err != nil {
			return err
		}
		hash := maphash.Bytes(key, message)
		if due[hash]--; due[hash] < 0 {
			return corrupt("a %s of %v arrived with bytes that were not sent, or arrived twice", f.Op, f.step.Size)
		}
	}
	return nil
}
