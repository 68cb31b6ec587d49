package helpers

import (
	"encoding/base64"

	"github.com/efa-go/verbs/helpers/internal/wire"
)

// RemoteRegion is a range of a peer's Region: an [efa.Remote] for each of its devices.
// It marshals to a versioned record of 41 bytes and 20 more for each device, or to that
// in base64 as text, so it can travel by gob, JSON or [AllGather]. A range that spans
// several MRs takes 20 bytes for each of them. The zero value is empty, and its record
// has no bytes. The slices and the records of a [Lease]'s RemoteRegion end with the Lease.
type RemoteRegion struct{ record wire.Region }

// Len returns the range's length in bytes.
func (r RemoteRegion) Len() int { return r.record.Len }

// Slice returns the length bytes of r from offset on. It guards against mistakes, not
// against the peer: the keys still open the whole Region.
func (r RemoteRegion) Slice(offset, length int) (RemoteRegion, error) {
	if r.record.Devices == 0 {
		return RemoteRegion{}, invalid("slice remote region", "the RemoteRegion is empty; get one from Lease.Remote or Region.Remote at the peer")
	}
	record, err := r.record.Slice(offset, length)
	return RemoteRegion{record}, err
}

// MarshalBinary returns the record, which docs/formats.md lays out.
func (r RemoteRegion) MarshalBinary() ([]byte, error) { return r.record.Encode(), nil }

// MarshalText returns the record in standard base64.
func (r RemoteRegion) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode([]byte{}, r.record.Encode()), nil
}

// UnmarshalBinary reads what MarshalBinary wrote, and leaves r alone if it cannot.
func (r *RemoteRegion) UnmarshalBinary(data []byte) error { return r.assign(wire.DecodeRegion(data)) }

// UnmarshalText reads what MarshalText wrote, with any spaces around it, and leaves r
// alone if it cannot.
func (r *RemoteRegion) UnmarshalText(text []byte) error { return r.assign(wire.DecodeRegionText(text)) }

func (r *RemoteRegion) assign(record wire.Region, err error) error {
	if r == nil {
		return invalid("decode remote region", "the RemoteRegion is nil")
	}
	if err == nil {
		r.record = record
	}
	return err
}
