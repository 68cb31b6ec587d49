package perf

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"time"
)

func corrupt(format string, args ...any) error {
	return fmt.Errorf("the data is corrupt: "+format+"; see the kernel's log on both hosts, and report it with the output of efa doctor --json", args...)
}

// isSource reports whether the bytes start at this end.
func (f *flow) isSource() bool { return (f.role == responder) == (f.Op == Read) }

// pattern fills p with the bytes of one message, which are unlike those of any other
// step, flow or slot.
func (f *flow) pattern(p []byte, slot int) {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[0:], f.step.Seed)
	binary.LittleEndian.PutUint64(seed[8:], uint64(f.id.partner()|f.id))
	binary.LittleEndian.PutUint64(seed[16:], uint64(slot))
	_, _ = rand.NewChaCha8(seed).Read(p) // it never fails
}

// prepareBytes fills the source of a step that is checked.
func (f *flow) prepareBytes() error {
	if !f.Verify {
		return nil
	}
	f.scratch = make([]byte, f.step.Size)
	if f.isSource() {
		return f.fill()
	}
	if f.checksArrivals() {
		f.sent = f.hashPatterns()
	}
	return nil
}

func (f *flow) fill() error {
	for slot := range f.Depth {
		f.pattern(f.scratch, slot)
		if err := f.mem.store(f.offset(slot), f.scratch); err != nil {
			return err
		}
	}
	return nil
}

// verify compares what the step brought to this end with what was sent, unless that was done
// for each message.
func (f *flow) verify() error {
	switch {
	case !f.Verify || f.isSource() || f.echoes() || f.checksArrivals():
		return nil
	case f.op.isRDMA():
		return f.verifyInPlace(0)
	}
	return f.verifyInAnyOrder()
}

// verifyEcho compares an echo with what was sent, and puts fresh bytes in place for the next.
func (f *flow) verifyEcho() error {
	start := time.Now()
	if err := f.verifyInPlace(f.echoSlot()); err != nil {
		return err
	}
	f.step.Seed++
	err := f.fill()
	f.untimed += time.Since(start)
	return err
}

// verifyInPlace expects the step's messages in the slots from first on.
func (f *flow) verifyInPlace(first int) error {
	want, got := make([]byte, f.step.Size), f.scratch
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

var hashSeed = maphash.MakeSeed()

// hashPatterns counts the step's messages by their hashes.
func (f *flow) hashPatterns() map[uint64]int {
	counts := make(map[uint64]int, f.Depth)
	for slot := range f.Depth {
		f.pattern(f.scratch, slot)
		counts[maphash.Bytes(hashSeed, f.scratch)]++
	}
	return counts
}

// verifyInAnyOrder is for sends, which take the receives in the order of arrival.
func (f *flow) verifyInAnyOrder() error {
	due := f.hashPatterns()
	for slot := range f.Depth {
		if err := f.mem.load(f.offset(slot), f.scratch); err != nil {
			return err
		}
		hash := maphash.Bytes(hashSeed, f.scratch)
		if due[hash] == 0 {
			return corrupt("a %s of %v arrived with bytes that were not sent, or arrived twice", f.Op, f.step.Size)
		}
		due[hash]--
	}
	return nil
}

// verifyArrival spoils the slot afterwards, so that its bytes cannot pass for the next message's.
func (f *flow) verifyArrival(slot int) error {
	if err := f.mem.load(f.offset(slot), f.scratch); err != nil {
		return err
	}
	if f.sent[maphash.Bytes(hashSeed, f.scratch)] == 0 {
		return corrupt("a %s of %v arrived with bytes that were not sent", f.Op, f.step.Size)
	}
	f.scratch[0]++
	return f.mem.store(f.offset(slot), f.scratch[:1])
}
