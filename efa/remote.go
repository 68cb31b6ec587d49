package efa

import (
	"encoding/binary"
	"math"
)

// Remote is a range of a peer's registered memory. [MR.Remote] makes one, to be
// sent to the peer that will read or write it.
type Remote struct {
	Addr, Len uint64
	RKey      uint32
}

const remoteSize = 20

// Slice returns the length bytes of r from offset on.
func (r Remote) Slice(offset, length int) (Remote, error) {
	return r.slice(offset, length, sliceError)
}

// slice takes refuse as a parameter to keep Slice inlinable, as MR.sge does.
func (r Remote) slice(offset, length int, refuse func(int, int, uint64) error) (_ Remote, err error) {
	if offset|length >= 0 && uint64(offset)+uint64(length) <= r.Len {
		return Remote{r.Addr + uint64(offset), uint64(length), r.RKey}, nil
	}
	err = refuse(offset, length, r.Len)
	return
}

func sliceError(offset, length int, size uint64) error {
	return rangeError("slice remote range", offset, length, size)
}

// MarshalBinary returns 20 bytes: Addr, Len and RKey, each big-endian.
func (r Remote) MarshalBinary() ([]byte, error) {
	return binary.Append(nil, binary.BigEndian, r)
}

// UnmarshalBinary reads what MarshalBinary wrote, and leaves r alone if it cannot.
func (r *Remote) UnmarshalBinary(data []byte) error {
	const op = "decode remote range"
	var got Remote
	if n, err := binary.Decode(data, binary.BigEndian, &got); err != nil || n != len(data) {
		return invalid(op, "the record has %d bytes, not %d; send all that MarshalBinary returns, and no more", len(data), remoteSize)
	}
	if got.Len > math.MaxUint64-got.Addr {
		return invalid(op, "%d bytes at %#x pass the end of the address space; the record is corrupt", got.Len, got.Addr)
	}
	return store(op, r, got)
}

// inRange reports whether length bytes at offset lie within size bytes.
func inRange(offset, length int, size uint64) bool {
	return offset|length >= 0 && uint64(offset)+uint64(length) <= size
}

func rangeError(op string, offset, length int, size uint64) error {
	return invalid(op, "%d bytes at offset %d do not lie within the region's %d bytes", length, offset, size)
}
