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
	if err := checkRange("slice remote range", offset, length, r.Len); err != nil {
		return Remote{}, err
	}
	return Remote{Addr: r.Addr + uint64(offset), Len: uint64(length), RKey: r.RKey}, nil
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

// checkRange refuses a range that does not lie within size bytes.
func checkRange(op string, offset, length int, size uint64) error {
	if offset < 0 || length < 0 || uint64(offset)+uint64(length) > size {
		return invalid(op, "%d bytes at offset %d do not lie within the region's %d bytes", length, offset, size)
	}
	return nil
}
