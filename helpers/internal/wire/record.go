// Package wire encodes what Transports send each other: addresses, regions and messages.
// docs/formats.md lays out each version. Every later release must read them all.
package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"syscall"

	"github.com/efa-go/verbs/efa"
)

const (
	// MaxDevices is the most devices that a record describes.
	MaxDevices = 64
	// HeaderSize covers a record's magic, its version and its number of devices.
	HeaderSize = 6
)

type (
	// TransportID ties a Region to the Transport whose keys it holds.
	TransportID uint64
	// SessionID names one call of Connect or Join, and so the sender of a message.
	SessionID uint64
)

// format is a kind of record.
type format struct {
	op, magic string
	source    string // the call that makes such a record, for error messages
	latest    byte   // the highest version
}

func (f *format) header(version byte, devices int) []byte {
	return append([]byte(f.magic), version, byte(devices))
}

func (f *format) parseHeader(record []byte) (version byte, devices int, err error) {
	if len(record) < HeaderSize || !bytes.HasPrefix(record, []byte(f.magic)) {
		return 0, 0, f.invalid("the record starts with %q, not with %q, a version and a count; the other side must use %s",
			record[:min(len(record), HeaderSize)], f.magic, f.source)
	}
	version, devices = record[4], int(record[5])
	switch {
	case version < 1 || version > f.latest:
		return 0, 0, f.invalid("the record has version %d, and this library reads up to %d; upgrade it on this side", version, f.latest)
	case devices < 1 || devices > MaxDevices:
		return 0, 0, f.invalid("the record counts %d devices, not 1 to %d; it is corrupt", devices, MaxDevices)
	}
	return version, devices, nil
}

func (f *format) checkSize(record []byte, size int) error {
	if len(record) != size {
		return f.invalid("the record has %d bytes, and its header calls for %d; send all of it, and no more", len(record), size)
	}
	return nil
}

func (f *format) invalid(cause string, args ...any) error {
	return &efa.Error{Op: f.op, Errno: syscall.EINVAL, Cause: fmt.Sprintf(cause, args...)}
}

// appendFixed appends a value of a fixed size, for which binary.Append cannot fail.
func appendFixed[T Endpoint | efa.Remote](record []byte, values []T) []byte {
	record, _ = binary.Append(record, binary.BigEndian, values)
	return record
}
