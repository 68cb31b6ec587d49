package helpers

import (
	"bytes"
	"encoding"
	"encoding/base64"
	"encoding/binary"
	"math"

	"github.com/efa-go/verbs/efa"
)

// recordFormat is a record that has a header, some fixed fields, and an entry for each
// device. The header is the magic, the version and the number of devices.
type recordFormat struct {
	op, magic    string
	source       string // where a good record comes from
	fixed, entry int    // sizes
}

const (
	recordVersion = 1
	headerSize    = 6
)

var (
	addressFormat = recordFormat{op: "decode transport address", magic: "EFAT", source: "Transport.Connect or Join", fixed: 16, entry: endpointSize}
	regionFormat  = recordFormat{op: "decode remote region", magic: "EFAR", source: "RemoteRegion.MarshalBinary", fixed: 9, entry: 20}
)

func (f *recordFormat) size(devices int) int { return headerSize + f.fixed + devices*f.entry }

// devices checks a header, and returns its count.
func (f *recordFormat) devices(record []byte) (int, error) {
	if len(record) < headerSize || !bytes.HasPrefix(record, []byte(f.magic)) {
		return 0, invalid(f.op, "the record starts with %.6q, not with %q, a version and a count; the other side must use %s", record, f.magic, f.source)
	}
	version, count := record[4], int(record[5])
	switch {
	case version != recordVersion:
		return 0, invalid(f.op, "the record has version %d, and this library reads %d; run the same release on both sides", version, recordVersion)
	case count < 1 || count > maxDevices:
		return 0, invalid(f.op, "the record counts %d devices, not 1 to %d; it is corrupt", count, maxDevices)
	}
	return count, nil
}

func encodeRecord[E encoding.BinaryMarshaler](f *recordFormat, fixed []byte, entries []E) ([]byte, error) {
	record := append(append([]byte(f.magic), recordVersion, byte(len(entries))), fixed...)
	for _, entry := range entries {
		encoded, err := entry.MarshalBinary()
		if err != nil {
			return nil, err
		}
		record = append(record, encoded...)
	}
	return record, nil
}

func decodeRecord[E any](f *recordFormat, record []byte, decode func(*E, []byte) error) (fixed []byte, entries []E, err error) {
	count, err := f.devices(record)
	if err != nil {
		return nil, nil, err
	}
	if len(record) != f.size(count) {
		return nil, nil, invalid(f.op, "the record has %d bytes, and its %d devices take %d; send all of it, and no more", len(record), count, f.size(count))
	}
	entries = make([]E, count)
	for i := range entries {
		if err := decode(&entries[i], record[f.size(i):f.size(i+1)]); err != nil {
			return nil, nil, err
		}
	}
	return record[headerSize:f.size(0)], entries, nil
}

// address is what a peer needs to make a Link to a Transport.
type address struct {
	transport transportID
	session   sessionID
	endpoints []EndpointInfo
}

func (a address) MarshalBinary() ([]byte, error) {
	fixed := binary.BigEndian.AppendUint64(nil, uint64(a.transport))
	return encodeRecord(&addressFormat, binary.BigEndian.AppendUint64(fixed, uint64(a.session)), a.endpoints)
}

func (a *address) UnmarshalBinary(data []byte) error {
	fixed, endpoints, err := decodeRecord(&addressFormat, data, (*EndpointInfo).UnmarshalBinary)
	if err == nil {
		*a = address{transportID(binary.BigEndian.Uint64(fixed)), sessionID(binary.BigEndian.Uint64(fixed[8:])), endpoints}
	}
	return err
}

// MarshalBinary returns the record, which docs/transfers.md lays out.
func (r RemoteRegion) MarshalBinary() ([]byte, error) {
	if len(r.parts) == 0 {
		return []byte{}, nil
	}
	return encodeRecord(&regionFormat, append(binary.BigEndian.AppendUint64(nil, uint64(r.owner)), byte(r.grants)), r.parts)
}

// UnmarshalBinary reads what MarshalBinary wrote, and leaves r alone if it cannot.
func (r *RemoteRegion) UnmarshalBinary(data []byte) error {
	f := &regionFormat
	if r == nil {
		return invalid(f.op, "the RemoteRegion is nil")
	}
	if len(data) == 0 {
		*r = RemoteRegion{}
		return nil
	}
	fixed, parts, err := decodeRecord(f, data, (*efa.Remote).UnmarshalBinary)
	if err != nil {
		return err
	}
	got := RemoteRegion{transportID(binary.BigEndian.Uint64(fixed)), grant(fixed[8]), parts}
	if got.grants&^(grantRead|grantWrite) != 0 {
		return invalid(f.op, "the record has the unknown access bits %#x; it is corrupt", fixed[8])
	}
	for _, part := range parts {
		if part.Len != parts[0].Len || part.Len > math.MaxInt {
			return invalid(f.op, "the record's lengths differ, or %d is too long for this machine; it is corrupt", part.Len)
		}
	}
	*r = got
	return nil
}

// MarshalText returns the record in standard base64.
func (r RemoteRegion) MarshalText() ([]byte, error) {
	record, err := r.MarshalBinary()
	return base64.StdEncoding.AppendEncode([]byte{}, record), err
}

// UnmarshalText reads what MarshalText wrote, with any spaces around it, and leaves r
// alone if it cannot.
func (r *RemoteRegion) UnmarshalText(text []byte) error {
	f := &regionFormat
	text = bytes.TrimSpace(text)
	if limit := base64.StdEncoding.EncodedLen(f.size(maxDevices)); len(text) > limit {
		return invalid(f.op, "the text has %d bytes, and the longest record has %d", len(text), limit)
	}
	record, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return invalid(f.op, "%.32q is not what RemoteRegion.MarshalText writes: %v", text, err)
	}
	return r.UnmarshalBinary(record)
}
