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

// isSource reports whether the bytes start at this end.
func (l *lane) isSource() bool { return (l.role == follower) == (l.Op == Read) }

// pattern fills p with the bytes of one message, which are unlike those of any other
// step, lane or slot.
func (l *lane) pattern(p []byte, slot int) {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[0:], l.step.Seed)
	binary.LittleEndian.PutUint64(seed[8:], uint64(l.index))
	binary.LittleEndian.PutUint64(seed[16:], uint64(slot))
	_, _ = rand.NewChaCha8(seed).Read(p) // it never fails
}

func (l *lane) fill() error {
	message := make([]byte, l.step.Size)
	for slot := range l.Depth {
		l.pattern(message, slot)
		if err := l.mem.store(l.offset(slot), message); err != nil {
			return err
		}
	}
	return nil
}

// verify compares what the step brought to this end with what was sent.
func (l *lane) verify() error {
	switch {
	case !l.Verify:
		return nil
	case l.echoes() && l.role == leader:
		return l.verifyInPlace(l.echoSlot())
	case l.isSource():
		return nil
	case l.op.isRDMA():
		return l.verifyInPlace(0)
	}
	return l.verifyInAnyOrder()
}

// verifyInPlace expects the step's messages in the slots from first on.
func (l *lane) verifyInPlace(first int) error {
	want, got := make([]byte, l.step.Size), make([]byte, l.step.Size)
	for slot := range l.Depth {
		l.pattern(want, slot)
		if err := l.mem.load(l.offset(first+slot), got); err != nil {
			return err
		}
		if !bytes.Equal(got, want) {
			at := 0
			for got[at] == want[at] {
				at++
			}
			return corrupt("byte %d of a %s of %v is %#02x, and %#02x was sent", at, l.Op, l.step.Size, got[at], want[at])
		}
	}
	return nil
}

// verifyInAnyOrder is for sends, which take the receives in the order of arrival.
func (l *lane) verifyInAnyOrder() error {
	message, key := make([]byte, l.step.Size), maphash.MakeSeed()
	due := make(map[uint64]int, l.Depth)
	for slot := range l.Depth {
		l.pattern(message, slot)
		due[maphash.Bytes(key, message)]++
	}
	for slot := range l.Depth {
		if err := l.mem.load(l.offset(slot), message); err != nil {
			return err
		}
		hash := maphash.Bytes(key, message)
		if due[hash]--; due[hash] < 0 {
			return corrupt("a %s of %v arrived with bytes that were not sent, or arrived twice", l.Op, l.step.Size)
		}
	}
	return nil
}
