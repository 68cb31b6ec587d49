package wire

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"math"

	"github.com/efa-go/verbs/efa"
)

// Region is a range of a peer's memory. It has several parts if the memory is longer
// than one MR may be. The zero value is empty, and its record has no bytes.
type Region struct {
	Owner TransportID
	// Number counts the owner's regions, from 1, since a card reuses keys.
	Number uint64
	// Lease counts the leases of Link, from 1. Both are zero in a record that works on any link.
	Link  LinkID
	Lease uint64

	Access  Access
	Devices int
	Len     int
	// Remotes has the first part's entry for each device, then the second's, and so on.
	// The entries of a part are equally long.
	Remotes []efa.Remote
}

// Access is what a Region's holder may do.
type Access uint8

// The bits of an Access.
const (
	MayRead Access = 1 << iota
	MayWrite
)

const (
	// MaxParts is the most parts of a Region.
	MaxParts = 4096

	accessAt    = HeaderSize + 32
	partCountAt = accessAt + 1
	remotesAt   = partCountAt + 2
	remoteSize  = 20
)

var regionFormat = format{op: "decode remote region", magic: "EFAR", source: "RemoteRegion.MarshalBinary"}

// Slice returns the length bytes from offset on, in the parts that they touch.
func (r Region) Slice(offset, length int) (Region, error) {
	if _, err := (efa.Remote{Len: uint64(r.Len)}).Slice(offset, length); err != nil {
		return Region{}, err
	}
	rest := r.Remotes
	for len(rest) > r.Devices && offset >= int(rest[0].Len) {
		offset -= int(rest[0].Len)
		rest = rest[r.Devices:]
	}
	r.Len = length
	r.Remotes = make([]efa.Remote, 0, r.Devices)
	for ; length > 0 || len(r.Remotes) == 0; rest = rest[r.Devices:] {
		n := min(length, int(rest[0].Len)-offset)
		for _, remote := range rest[:r.Devices] {
			r.Remotes = append(r.Remotes, efa.Remote{Addr: remote.Addr + uint64(offset), Len: uint64(n), RKey: remote.RKey})
		}
		offset = 0
		length -= n
	}
	return r, nil
}

// Encode returns the record.
func (r Region) Encode() []byte {
	if r.Devices == 0 {
		return []byte{}
	}
	record := regionFormat.header(r.Devices)
	for _, word := range []uint64{uint64(r.Owner), r.Number, uint64(r.Link), r.Lease} {
		record = binary.BigEndian.AppendUint64(record, word)
	}
	record = append(record, byte(r.Access))
	record = binary.BigEndian.AppendUint16(record, uint16(len(r.Remotes)/r.Devices))
	return appendFixed(record, r.Remotes)
}

// regionLayout reads the start of a record, and returns its number of devices and its length.
func regionLayout(record []byte) (devices, size int, err error) {
	devices, err = regionFormat.parseHeader(record)
	if err != nil {
		return 0, 0, err
	}
	parts := 0
	if len(record) >= remotesAt {
		parts = int(binary.BigEndian.Uint16(record[partCountAt:]))
	}
	if parts < 1 || parts > MaxParts {
		return 0, 0, regionFormat.invalid("the record counts %d parts, not 1 to %d; it is cut short or corrupt", parts, MaxParts)
	}
	return devices, remotesAt + parts*devices*remoteSize, nil
}

// DecodeRegion reads what Encode wrote.
func DecodeRegion(record []byte) (Region, error) {
	if len(record) == 0 {
		return Region{}, nil
	}
	f := &regionFormat
	devices, size, err := regionLayout(record)
	if err == nil {
		err = f.checkSize(record, size)
	}
	if err != nil {
		return Region{}, err
	}
	r := Region{
		Owner:   TransportID(binary.BigEndian.Uint64(record[HeaderSize:])),
		Number:  binary.BigEndian.Uint64(record[HeaderSize+8:]),
		Link:    LinkID(binary.BigEndian.Uint64(record[HeaderSize+16:])),
		Lease:   binary.BigEndian.Uint64(record[HeaderSize+24:]),
		Access:  Access(record[accessAt]),
		Devices: devices,
		Remotes: make([]efa.Remote, (size-remotesAt)/remoteSize),
	}
	if r.Access&^(MayRead|MayWrite) != 0 {
		return Region{}, f.invalid("the record has the unknown access bits %#x; it is corrupt", r.Access)
	}
	for i := range r.Remotes {
		remote := &r.Remotes[i]
		if err := remote.UnmarshalBinary(record[remotesAt+i*remoteSize:][:remoteSize]); err != nil {
			return Region{}, err
		}
		switch first := i%devices == 0; {
		case first && remote.Len > uint64(math.MaxInt-r.Len):
			return Region{}, f.invalid("a length of %d is too long for this machine; the record is corrupt", remote.Len)
		case first:
			r.Len += int(remote.Len)
		case remote.Len != r.Remotes[i-1].Len:
			return Region{}, f.invalid("the devices' lengths differ; the record is corrupt")
		}
	}
	return r, nil
}

// DecodeRegionText reads a record in standard base64, with any spaces around it.
func DecodeRegionText(text []byte) (Region, error) {
	const headText = 56 // enough for regionLayout
	text = bytes.TrimSpace(text)
	longest := remotesAt + MaxDevices*remoteSize
	head, _ := base64.StdEncoding.AppendDecode(nil, text[:min(len(text), headText)]) // the whole is checked below
	if _, size, err := regionLayout(head); err == nil {
		longest = max(longest, size)
	}
	if limit := base64.StdEncoding.EncodedLen(longest); len(text) > limit {
		return Region{}, regionFormat.invalid("the text has %d bytes, and the longest record has %d, or what its header calls for", len(text), limit)
	}
	record, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return Region{}, regionFormat.invalid("%.32q is not what RemoteRegion.MarshalText writes: %v", text, err)
	}
	return DecodeRegion(record)
}
